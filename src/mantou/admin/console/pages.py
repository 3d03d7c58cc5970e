"""The console's pages. None of them changes anything, but for the send form's own POST."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from mantou.admin import formats, names
from mantou.admin.console import bodies, links
from mantou.admin.console.charts import chart
from mantou.admin.console.rendering import redirect, render
from mantou.admin.errors import InvalidRequest, status_and_code
from mantou.admin.exchange import (
    GUARD,
    form_fields,
    list_query,
    management,
    number,
    parse_json,
    required,
)
from mantou.admin.service import SCHEDULED, Source
from mantou.admin.service.drafts import Draft, span_ms
from mantou.admin.service.listing import Query
from mantou.admin.views import MessagePage
from mantou.core.address import Kind, queue, topic
from mantou.core.errors import BrokerError, InvalidSelector

_MAX_COPIES = 10_000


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
    name = required(request.query, "JMSDestination")
    view = await management(request).destinations.queue(name)
    return render(request, "queue.html", view=view, **await _messages(request, queue(name)))


async def queue_consumers(request: web.Request) -> web.Response:
    admin, name = management(request), required(request.query, "JMSDestination")
    query = list_query(request.query)
    view = await admin.destinations.queue(name)
    page = await admin.connections.consumers(query, address=queue(name))
    return render(request, "queue.html", view=view, source=queue(name), page=page, query=query)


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
        consumers=await admin.connections.consumers(Query(), address=topic(name)),
    )


async def subscribers(request: web.Request) -> web.Response:
    admin, query = management(request), list_query(request.query)
    state = request.query.get("state", "all")
    page = await admin.subscriptions.page(_by_name(query, Kind.TOPIC), state=state)
    holders = await admin.holders(3)
    return render(request, "subscribers.html", page=page, query=query, state=state, holders=holders)


async def subscriber(request: web.Request) -> web.Response:
    key = links.subscription_in(request.query)
    view = await management(request).subscriptions.get(key)
    return render(request, "subscriber.html", view=view, **await _messages(request, key))


async def scheduled(request: web.Request) -> web.Response:
    return render(request, "scheduled.html", **await _messages(request, SCHEDULED))


async def _messages(request: web.Request, source: Source) -> dict[str, Any]:
    selector, after = request.query.get("selector", ""), number(request.query, "after", 0)
    problem = None
    try:
        found = await management(request).messages.browse(source, selector, after, 50)
    except InvalidSelector as error:
        found, problem = MessagePage([], None), str(error)
    return {
        "source": source,
        "messages": found,
        "selector": selector,
        "after": after,
        "problem": problem,
        "http_status": 400 if problem else 200,
    }


async def message(request: web.Request) -> web.Response:
    messages, source = management(request).messages, links.source_in(request.query)
    if "seq" in request.query:
        seq = number(request.query, "seq", 0)
    else:
        seq = await messages.find(source, required(request.query, "id"))
    if "download" in request.query:
        raw = await messages.body(source, seq)
        name = f"message-{seq}.{bodies.extension((await messages.get(source, seq)).body_kind, raw)}"
        disposition = f'attachment; filename="{name}"'
        return web.Response(body=raw, headers={"Content-Disposition": disposition})
    view = await messages.get(source, seq)
    views = {} if view.error else bodies.renderings(view, await messages.body(source, seq))
    return render(request, "message.html", source=source, view=view, renderings=views)


async def connections(request: web.Request) -> web.Response:
    query = list_query(request.query)
    page = await management(request).connections.page(query)
    return render(request, "connections.html", page=page, query=query)


async def connection(request: web.Request) -> web.Response:
    service, query = management(request).connections, list_query(request.query)
    view = service.get(required(request.query, "connectionID"))
    page = await service.consumers(query, connection_id=view.id)
    return render(request, "connection.html", view=view, page=page, query=query)


async def network(request: web.Request) -> web.Response:
    text = "Mantou has no networks of brokers. For failover, run a standby on the same database."
    return render(request, "error.html", title="No network bridges", message=text)


async def send(request: web.Request) -> web.Response:
    return render(request, "send.html", form={"JMSPersistent": "on", **request.query}, problem=None)


async def submit_message(request: web.Request) -> web.Response:
    admin, form = management(request), await form_fields(request)
    request.app[GUARD].check_form_token(admin.user, form.get("secret", ""))
    admin.caller.require_operator()
    try:
        destination = links.destination_in(form)
        if not admin.destinations.exists(destination):
            destination = names.existing(
                destination.name, destination.kind, admin.destinations.exists
            )
        copies = number(form, "JMSMessageCount", 1, low=1, high=_MAX_COPIES)
        draft = _draft(form)
        if (reply_to := form.get("JMSReplyTo", "")).strip():
            draft.reply_to = str(names.existing(reply_to, Kind.QUEUE, admin.destinations.exists))
        drafts = [draft] * copies
        if counter := form.get("JMSMessageCountHeader"):
            drafts = [
                replace(draft, properties=draft.properties | {counter: index + 1})
                for index in range(copies)
            ]
        await admin.messages.send_all(destination, drafts)
    except BrokerError as error:
        status = status_and_code(error)[0]
        return render(request, "send.html", http_status=status, form=form, problem=str(error))
    # A composite or a virtual destination has no page of its own.
    known = admin.destinations.exists(destination) and not destination.is_temporary
    sent = f"Sent {formats.counted(copies, 'message')} to {destination}."
    return redirect(
        links.page_of(destination) if known else links.url("index.jsp"),
        f"{sent} {warning}" if (warning := draft.warning()) else sent,
    )


def _draft(form: Mapping[str, str]) -> Draft:
    properties = parse_json(form.get("properties", "").strip() or "{}", "The properties field")
    if not isinstance(properties, dict):
        raise InvalidRequest('Write the properties as a JSON object, such as {"region": "eu"}.')
    draft = Draft(
        body=form.get("JMSText", "").replace("\r\n", "\n"),  # Browsers send every break as CRLF.
        properties=properties,
        persistent="JMSPersistent" in form,
        priority=number(form, "JMSPriority", 4) if form.get("JMSPriority", "").strip() else None,
        time_to_live_ms=_span_ms(form, "JMSTimeToLive"),
        correlation_id=form.get("JMSCorrelationID") or None,
        type=form.get("JMSType") or None,
        group_id=form.get("JMSXGroupID") or None,
        group_sequence=number(form, "JMSXGroupSeq", 0, low=-1),
        delay_ms=_span_ms(form, "AMQ_SCHEDULED_DELAY"),
        period_ms=_span_ms(form, "AMQ_SCHEDULED_PERIOD"),
        repeat=number(form, "AMQ_SCHEDULED_REPEAT", 0),
        cron=form.get("AMQ_SCHEDULED_CRON") or None,
    )
    if form.get("bodyKind") == "map":
        return replace(draft, body_kind="map", body=parse_json(draft.body, "The body"))
    return replace(draft, body_kind="bytes") if form.get("bodyKind") == "bytes" else draft


def _span_ms(form: Mapping[str, str], name: str) -> int:
    return span_ms(name, form.get(name, "").strip() or 0)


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
    "subscribers.jsp": subscribers,
    "subscriber.jsp": subscriber,
    "scheduled.jsp": scheduled,
    "message.jsp": message,
    "connections.jsp": connections,
    "connection.jsp": connection,
    "network.jsp": network,
    "send.jsp": send,
    "sendMessage.action": send,
}
