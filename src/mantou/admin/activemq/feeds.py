"""The three XML pages that Telegraf and Datadog scrape."""

import re
from collections.abc import AsyncIterator, Callable
from functools import partial
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from mantou.admin import views
from mantou.admin.exchange import management
from mantou.admin.long_replies import gathered_reply
from mantou.admin.service import Management

_ENTITIES = str.maketrans({character: f"&#{ord(character)};" for character in "&<>\"'\t\n\r"})
# XML has no way to write these, and one of them would cost a monitor the whole page.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


async def _queues(admin: Management) -> AsyncIterator[str]:
    async for queue in admin.destinations.every_queue():
        link = f"queueBrowse/{quote(queue.name, safe='', errors='replace')}?view=rss&amp;feedType="
        stats = _stats(queue.pending, queue.consumers, queue)
        yield (
            f"<queue {_attributes(name=queue.name)}>\n{stats}"
            f"  <feed><atom>{link}atom_1.0</atom><rss>{link}rss_2.0</rss></feed>\n</queue>\n"
        )


async def _topics(admin: Management) -> AsyncIterator[str]:
    async for topic in admin.destinations.every_topic():
        # ActiveMQ ends the name with a space, which is now part of every stored series.
        name = _attributes(name=topic.name + " ")
        # As in ActiveMQ, a topic has no size, and its offline subscribers count as consumers.
        stats = _stats(0, topic.consumers + topic.offline_subscriptions, topic)
        yield f"<topic {name}>\n{stats}</topic>\n"


async def _subscribers(admin: Management) -> AsyncIterator[str]:
    for active in (True, False):
        async for each in admin.subscriptions.every():
            if each.active == active and each.key.is_durable:
                yield _subscriber(each)


def _subscriber(view: views.Subscription) -> str:
    identity = _attributes(
        clientId=view.client_id,
        subscriptionName=view.name,
        connectionId=view.connection_id or "NOTSET",
        destinationName=view.topic,
        selector=view.selector or "",
        active="yes" if view.active else "no",
        **{"shared": "yes", "consumerCount": view.members} if view.key.is_shared else {},
    )
    stats = _attributes(
        pendingQueueSize=max(0, view.pending - view.in_flight),
        dispatchedQueueSize=view.in_flight,
        dispatchedCounter=view.dispatched,
        enqueueCounter=view.enqueued,
        dequeueCounter=view.dequeued,
    )
    return f"<subscriber {identity}>\n  <stats {stats}/>\n</subscriber>\n"


def _stats(size: int, consumers: int, view: views.Queue | views.Topic) -> str:
    return (
        f'  <stats size="{size}" consumerCount="{consumers}" '
        f'enqueueCount="{view.enqueued}" dequeueCount="{view.dequeued}"/>\n'
    )


def _attributes(**values: object) -> str:
    text = " ".join(f'{name}="{str(value).translate(_ENTITIES)}"' for name, value in values.items())
    return _FORBIDDEN.sub("\ufffd", text)


async def _page(
    root: str, elements: Callable[[Management], AsyncIterator[str]], request: web.Request
) -> web.Response:
    async def chunks() -> AsyncIterator[str]:
        yield f"<{root}>\n"
        async for element in elements(management(request)):
            yield element
        yield f"</{root}>\n"

    return await gathered_reply(chunks(), "text/xml;charset=UTF-8")


FEEDS: dict[str, Handler] = {
    "queues": partial(_page, "queues", _queues),
    "topics": partial(_page, "topics", _topics),
    "subscribers": partial(_page, "subscribers", _subscribers),
}
