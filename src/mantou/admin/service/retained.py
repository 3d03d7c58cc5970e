"""List, read and clear retained messages. There may be millions, so all goes leaf by leaf."""

from collections.abc import AsyncIterator

from mantou.admin import views
from mantou.admin.errors import InvalidRequest, NotFound
from mantou.admin.formats import counted
from mantou.admin.service import snapshots
from mantou.admin.service.browsing import check_limit
from mantou.admin.service.caller import Caller
from mantou.admin.service.listing import Pace
from mantou.admin.service.messages import raw_body
from mantou.core.model.access import Right
from mantou.core.model.address import Address, topic
from mantou.core.model.errors import StoreError
from mantou.core.model.mqtt_names import topic_name_of
from mantou.core.persistence.log import Message

_CLEARED_AT_ONCE = 256
_NEWEST = 2**63  # as a seq: whichever a topic retains when the read has its turn


class RetainedMessages:
    """A `name` is a topic's, and a `pattern` may have wildcards."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def exists(self, name: str) -> bool:
        return self._caller.sees(topic(name)) and topic(name) in self._caller.broker.retained.index

    async def page(self, pattern: str, after: str, limit: int) -> views.RetainedPage:
        check_limit(limit)
        caller, retained = self._caller, self._caller.broker.retained
        sizes: dict[Address, int] = {}
        following = None
        async for address, (_, size) in self._entries(_checked(pattern), after):
            if caller.sees(address):
                if len(sizes) == limit:
                    following = next(reversed(sizes)).name
                    break
                sizes[address] = size
        unread = [address for address in sizes if caller.may(Right.READ, address)]
        found: dict[Address, views.Message | None] = dict.fromkeys(sizes.keys() - set(unread))
        while unread:
            for message in await retained.read(unread, _NEWEST):
                view = snapshots.message(retained, message, whole=False)
                found[message.content.destination] = view
        items = [
            views.Retained(address.name, topic_name_of(address), size, found[address])
            for address, size in sizes.items()
            if address in found  # Otherwise it has expired, or was cleared just now.
        ]
        return views.RetainedPage(items, following)

    async def get(self, name: str) -> views.Message:
        message = await self._read(topic(name))
        return snapshots.message(self._caller.broker.retained, message, whole=True)

    async def body(self, name: str) -> bytes:
        return raw_body((await self._read(topic(name))).content)

    async def count(self, pattern: str) -> views.Count:
        caller, address = self._caller, _checked(pattern)
        if not caller.sees(address):
            caller.require(Right.READ, address)
        through = await caller.broker.commits.last_shown_seq()
        if address.name == ">":
            return views.Count(messages=caller.broker.retained.index.count, through=through)
        count = views.Count(messages=0, through=through)
        async for _, (seq, _) in self._entries(address):
            count.messages += seq <= through
        return count

    async def clear(self, pattern: str, through: int | None = None) -> views.Affected:
        """Unlike an empty message that is to be retained, it tells no subscriber."""
        caller, address = self._caller, _checked(pattern)
        caller.require_operator()
        caller.require(Right.ADMIN, address)
        cleared, some = 0, {}
        try:
            async for each, entry in self._entries(address):
                if through is None or entry[0] <= through:
                    some[each] = entry
                if len(some) == _CLEARED_AT_ONCE:
                    cleared += await self._forget(some)
                    some = {}
            cleared += await self._forget(some)
        finally:
            if cleared:
                caller.log(f"cleared {counted(cleared, 'retained message')} of {str(address)!r}")
        return views.Affected(cleared, 0)

    async def _forget(self, entries: dict[Address, tuple[int, int]]) -> int:
        broker = self._caller.broker
        index = broker.retained.index
        unchanged = [address for address, entry in entries.items() if index.get(address) == entry]
        for address in unchanged:
            broker.retained.forget(address)
        await broker.commits.commit()
        if any(index.get(address) == entries[address] for address in unchanged):
            raise StoreError("The store did not take the change. See the log, and clear again.")
        return len(unchanged)

    async def _entries(
        self, pattern: Address, after: str = ""
    ) -> AsyncIterator[tuple[Address, tuple[int, int]]]:
        """Each topic with its row's seq and size."""
        index, pace = self._caller.broker.retained.index, Pace()
        for topics in index.matching(pattern, after):
            for address in topics:
                if (entry := index.get(address)) is not None:
                    yield address, entry
            await pace.rest_if_due()

    async def _read(self, address: Address) -> Message:
        self._caller.require(Right.READ, address)
        for message in await self._caller.broker.retained.read([address], _NEWEST):
            return message
        raise NotFound(f"{str(address)!r} has no retained message.")


def _checked(pattern: str) -> Address:
    if not pattern or "," in pattern:
        raise InvalidRequest(
            f"{pattern[:200]!r} is no topic. Give one name, in which * stands for a segment, and "
            "a last > for all the rest."
        )
    return topic(pattern)
