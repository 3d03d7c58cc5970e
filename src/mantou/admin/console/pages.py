"""The console's pages. None of them changes anything."""

from dataclasses import replace

from aiohttp import web
from aiohttp.typedefs import Handler

from mantou.admin import names, views
from mantou.admin.console import bodies, links, sending
from mantou.admin.console.charts import chart
from mantou.admin.console.lists import listing
from mantou.admin.console.rendering import redirect, render
from mantou.admin.errors import InvalidRequest
from mantou.admin.exchange import (
    list_query,
    management,
    number,
    required,
)
from mantou.admin.service import SCHEDULED, Management, Selection
from mantou.admin.service.listing import Query
from mantou.admin.service.sources import resolved
from mantou.core.model.address import Kind, queue, topic
from mantou.core.model.mqtt_names import core_name

# Grouping dead letters reads them all, so of more than this it waits for a reload.
_MAX_REGROUPED = 1_000
_ROWS = 50


async def home(request: web.Request) -> web.Response:
    return redirect(links.url("index.jsp"))


async def overview(request: web.Request) -> web.Response:
    admin = management(request)
    status = await admin.status()
    if status.totals is None:
        return render(request, "standby.html", status=status)
    samples = admin.history()
    return render(
        request,
        "overview.html",
        status=status,
        rates=chart(samples, ("enqueued_per_second", "dequeued_per_second"), status.now_ms),
        backlog=chart(samples, ("backlog",), status.now_ms),
        holders=await admin.holders(3),
    )


async def queues(request: web.Request) -> web.Response:
    query = list_query({"search": request.query.get("QueueFilter", ""), **request.query})
    page = await management(request).destinations.queues(_by_name(query, Kind.QUEUE))
    return render(request, "queues.html", page=page, query=query)


def _by_name(query: Query, kind: Kind) -> Query:
    return replace(query, search=names.sought(query.search, kind))


async def queue_graph(request: web.Request) -> web.Response:
    return redirect(links.url("queues.jsp", sort="-pending"))


async def queue_feed(request: web.Request) -> web.Response:
    """ActiveMQ has RSS here, and the XML pages still link to it."""
    return redirect(links.page_of(queue(request.match_info["name"])))


async def browse(request: web.Request) -> web.Response:
    admin, source = management(request), queue(required(request.query, "JMSDestination"))
    if key := admin.destinations.stands_for(source):
        return redirect(links.page_of(key))
    view = await admin.destinations.queue(source.name)
    found, causes = await listing(request, source), None
    is_costly = "X-Refresh" in request.headers and view.pending > _MAX_REGROUPED
    if view.dead_letters and not (found.is_hidden or found.selector or found.group or is_costly):
        causes = await admin.browsing.causes(source)
    return render(
        request,
        "queue.html",
        http_status=found.status,
        view=view,
        source=source,
        listing=found,
        causes=causes,
        may_retry_all=await _may_retry(admin, view, Selection()),
        may_retry_matching=bool(found.items and (found.selector or found.group))
        and await _may_retry(admin, view, Selection(found.selector, found.group)),
    )


async def _may_retry(admin: Management, view: views.Queue, selection: Selection) -> bool:
    """Of too many letters to read at each refresh, only the dialog tells."""
    return view.dead_letters and (
        view.pending > _MAX_REGROUPED
        or not await admin.retries.are_forbidden(queue(view.name), selection)
    )


async def queue_consumers(request: web.Request) -> web.Response:
    admin, name = management(request), required(request.query, "JMSDestination")
    if key := admin.destinations.stands_for(queue(name)):
        return redirect(links.page_of(key))
    query = list_query(request.query)
    view = await admin.destinations.queue(name)
    page = await admin.connections.consumers(query, of=queue(name))
    return render(
        request,
        "queue.html",
        view=view,
        source=queue(name),
        page=page,
        query=query,
        may_retry_all=await _may_retry(admin, view, Selection()),
    )


async def topics(request: web.Request) -> web.Response:
    query = list_query(request.query)
    page = await management(request).destinations.topics(_by_name(query, Kind.TOPIC))
    return render(request, "topics.html", page=page, query=query)


async def one_topic(request: web.Request) -> web.Response:
    admin, name = management(request), required(request.query, "JMSDestination")
    query = list_query(request.query)
    return render(
        request,
        "topic.html",
        view=admin.destinations.topic(name),
        query=query,
        page=await admin.subscriptions.page(query, topic=name),
        consumers=await admin.connections.consumers(Query(), of=topic(name)),
    )


async def retained(request: web.Request) -> web.Response:
    admin, search = management(request), request.query.get("search", "")
    is_mqtt = request.query.get("names") == "mqtt"
    pattern = core_name(search) if is_mqtt else names.sought(search, Kind.TOPIC)
    page, problem = views.RetainedPage([], None), ""
    try:
        page = await admin.retained.page(pattern or ">", request.query.get("after", ""), _ROWS)
    except InvalidRequest as error:
        problem = str(error)
    return render(
        request,
        "retained.html",
        http_status=400 if problem else 200,
        page=page,
        search=search,
        pattern=pattern or ">",
        is_mqtt=is_mqtt,
        problem=problem,
    )


async def retained_message(request: web.Request) -> web.Response:
    service, name = management(request).retained, required(request.query, "JMSDestination")
    view = await service.get(name)
    raw = b"" if view.error else await service.body(name)
    if "download" in request.query:
        return _download(view, raw)
    renderings = bodies.renderings(view, raw)
    return render(request, "message.html", source=topic(name), view=view, renderings=renderings)


async def subscribers(request: web.Request) -> web.Response:
    admin, query = management(request), list_query(request.query)
    state = request.query.get("state", "all")
    page = await admin.subscriptions.page(_by_name(query, Kind.TOPIC), state=state)
    holders = await admin.holders(3)
    return render(request, "subscribers.html", page=page, query=query, state=state, holders=holders)


async def subscriber(request: web.Request) -> web.Response:
    admin, key = management(request), links.subscription_in(request.query)
    view = await admin.subscriptions.get(key)
    members = await admin.connections.consumers(Query(sort="-in_flight"), of=key)
    found = await listing(request, key)
    return render(
        request,
        "subscriber.html",
        http_status=found.status,
        view=view,
        source=key,
        members=members,
        listing=found,
    )


async def scheduled(request: web.Request) -> web.Response:
    found = await listing(request, SCHEDULED)
    return render(request, "scheduled.html", http_status=found.status, listing=found)


async def message(request: web.Request) -> web.Response:
    admin = management(request)
    messages, source = admin.messages, resolved(admin.caller, links.source_in(request.query))
    if "seq" in request.query:
        seq = number(request.query, "seq", 0)
    else:
        seq = await messages.find(source, required(request.query, "id"))
    if "download" in request.query:
        raw = await messages.body(source, seq)
        return _download(await messages.get(source, seq), raw)
    view = await messages.get(source, seq)
    views = {} if view.error else bodies.renderings(view, await messages.body(source, seq))
    return render(request, "message.html", source=source, view=view, renderings=views)


def _download(view: views.Message, raw: bytes) -> web.Response:
    name = f"message-{view.seq}.{bodies.extension(view.body_kind, raw)}"
    return web.Response(body=raw, headers={"Content-Disposition": f'attachment; filename="{name}"'})


async def connections(request: web.Request) -> web.Response:
    query = list_query(request.query)
    page = await management(request).connections.page(query)
    return render(request, "connections.html", page=page, query=query)


async def connection(request: web.Request) -> web.Response:
    service, query = management(request).connections, list_query(request.query)
    view = service.get(required(request.query, "connectionID"))
    page = await service.consumers(query, connection_id=view.id)
    return render(request, "connection.html", view=view, page=page, query=query)


async def losses(request: web.Request) -> web.Response:
    return render(request, "losses.html", losses=management(request).losses.report())


async def network(request: web.Request) -> web.Response:
    text = "Mantou has no networks of brokers. For failover, run a standby on the same database."
    return render(request, "error.html", title="No network bridges", message=text)


PAGES: dict[str, Handler] = {
    "index.jsp": overview,
    "queues.jsp": queues,
    "queueGraph.jsp": queue_graph,
    "browse.jsp": browse,
    "queueConsumers.jsp": queue_consumers,
    "queueProducers.jsp": queue_consumers,
    "topics.jsp": topics,
    "topicSubscribers.jsp": one_topic,
    "topicProducers.jsp": one_topic,
    "retained.jsp": retained,
    "retainedMessage.jsp": retained_message,
    "subscribers.jsp": subscribers,
    "subscriber.jsp": subscriber,
    "scheduled.jsp": scheduled,
    "message.jsp": message,
    "connections.jsp": connections,
    "connection.jsp": connection,
    "losses.jsp": losses,
    "network.jsp": network,
    "send.jsp": sending.page,
    "sendMessage.action": sending.page,
}
