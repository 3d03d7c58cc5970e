"""A queue's message groups. All of a group goes to one consumer, which keeps its order."""

from collections import OrderedDict

from mantou.core.message import Message, Place
from mantou.core.seats import Seat


class Group:
    __slots__ = ("aside", "name", "outstanding", "owner")

    def __init__(self, name: str, owner: Seat) -> None:
        self.name = name
        self.owner = owner
        self.outstanding = 0  # of its messages, those that are in flight or set aside
        self.aside = 0


class Groups:
    def __init__(self, max_groups: int) -> None:
        self.by_message: dict[int, Group] = {}  # what is outstanding, by seq
        self._by_name: OrderedDict[str, Group] = OrderedDict()
        self._max_groups = max_groups

    def current(self, message: Message) -> Group | None:
        """The message's group, unless that is to be given out afresh."""
        content = message.content
        group = self._by_name.get(content.group_id or "")
        if group is None or group.owner.consumer.closed:
            return None
        # While the owner holds some of it, a change of hands would put the group out of order.
        return None if content.group_sequence == 1 and not group.outstanding else group

    def assign(self, message: Message, owner: Seat) -> Group:
        """As in ActiveMQ, a group counts against each owner that it had until one closes it."""
        name = message.content.group_id or ""
        group = self._by_name[name] = Group(name, owner)
        owner.count_groups(1)
        if len(self._by_name) > self._max_groups:
            self.end(next(iter(self._by_name.values())))
        return group

    def hand_out(self, group: Group, message: Message) -> None:
        self._by_name.move_to_end(group.name)
        self.by_message[message.seq] = group
        group.outstanding += 1

    def take_back(self, places: list[Place]) -> None:
        """The owners no longer hold these."""
        for place in places:
            if (group := self.by_message.pop(place.seq, None)) is not None:
                group.outstanding -= 1

    def end(self, group: Group) -> None:
        if self._by_name.get(group.name) is group:
            del self._by_name[group.name]
            group.owner.count_groups(-1)

    def clear(self) -> None:
        self._by_name.clear()
