"""A queue's message groups. All of a group goes to one consumer, which keeps its order."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from mantou.core.message import Message, Place

if TYPE_CHECKING:
    from mantou.core.queue import Seat


class Group:
    __slots__ = ("closed_by", "name", "outstanding", "owner")

    def __init__(self, name: str, owner: "Seat") -> None:
        self.name = name
        self.owner = owner
        self.outstanding = 0  # of its messages, those that the owner holds
        self.closed_by = 0  # the seq of the message that closed it


class Groups:
    def __init__(self, max_groups: int) -> None:
        self.by_message: dict[int, Group] = {}  # what the owners hold, by seq
        self._by_name: OrderedDict[str, Group] = OrderedDict()
        self._max_groups = max_groups

    def current(self, message: Message) -> Group | None:
        """The message's group, unless that is to be given out afresh."""
        content = message.content
        group = self._by_name.get(content.group_id or "")
        if group is None or 0 < group.closed_by < message.seq:
            return None
        consumer = group.owner.consumer
        if consumer.closed or not (consumer.filter is None or consumer.filter(message)):
            return None
        # While the owner holds some of it, a change of hands would put the group out of order.
        return None if content.group_sequence == 1 and not group.outstanding else group

    def assign(self, message: Message, owner: "Seat") -> Group:
        name = message.content.group_id or ""
        self._forget(name)
        group = self._by_name[name] = Group(name, owner)
        owner.groups += 1
        if len(self._by_name) > self._max_groups:
            self._forget(next(iter(self._by_name)))
        return group

    def hand_out(self, group: Group, message: Message) -> None:
        self._by_name.move_to_end(group.name)
        self.by_message[message.seq] = group
        group.outstanding += 1
        if message.content.group_sequence < 0 and not group.closed_by:
            group.closed_by = message.seq
            group.owner.groups -= 1

    def take_back(self, places: list[Place]) -> None:
        """The owners no longer hold these."""
        for place in places:
            if (group := self.by_message.pop(place.seq, None)) is not None:
                group.outstanding -= 1
                is_over = group.closed_by and not group.outstanding
                if is_over and self._by_name.get(group.name) is group:
                    self._forget(group.name)

    def clear(self) -> None:
        self._by_name.clear()

    def _forget(self, name: str) -> None:
        group = self._by_name.pop(name, None)
        if group is not None and not group.closed_by:
            group.owner.groups -= 1
