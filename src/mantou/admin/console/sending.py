"""The form that sends a message."""

from dataclasses import replace

from aiohttp import web

from mantou.admin import formats, names
from mantou.admin.console import forms, links
from mantou.admin.console.forms import Form, Question
from mantou.admin.console.rendering import render
from mantou.admin.console.tickets import Outcome
from mantou.admin.errors import InvalidRequest
from mantou.admin.exchange import number, parse_json
from mantou.admin.service import Management
from mantou.admin.service.drafts import NewMessage, span_ms
from mantou.core.model.address import Kind
from mantou.core.model.errors import BrokerError

_MAX_COPIES = 10_000
_LABELS = {
    "JMSDestination": "Destination",
    "JMSCorrelationID": "Correlation ID",
    "JMSReplyTo": "Reply to",
    "JMSType": "Type",
    "JMSPriority": "Priority",
    "JMSTimeToLive": "Time to live",
    "JMSMessageCount": "Copies",
    "JMSXGroupID": "Group",
    "JMSXGroupSeq": "Number in group",
    "JMSMessageCountHeader": "Counter property",
    "AMQ_SCHEDULED_DELAY": "Delay",
    "AMQ_SCHEDULED_PERIOD": "Period",
    "AMQ_SCHEDULED_REPEAT": "Repeats",
    "AMQ_SCHEDULED_CRON": "Cron",
    # The service has the API's names.
    "priority": "Priority",
    "group_sequence": "Number in group",
    "repeat": "Repeats",
}


async def page(request: web.Request) -> web.Response:
    return _render(request, {"JMSPersistent": "on", **request.query})


async def submit(request: web.Request) -> web.Response:
    return await forms.submit(_send, _show_again, request)


async def _show_again(
    request: web.Request, form: Form, error: BrokerError, status: int
) -> web.Response:
    return _render(request, form, error, status)


def _render(
    request: web.Request, form: Form, error: BrokerError | None = None, status: int = 200
) -> web.Response:
    return render(
        request,
        "send.html",
        http_status=status,
        form=form,
        labels=_LABELS,
        problem=error and forms.labelled(error, _LABELS),
        question=error if isinstance(error, Question) else None,
    )


async def _send(admin: Management, form: Form) -> Outcome:
    admin.caller.require_operator()
    exists = admin.destinations.exists
    destination = links.destination_in(form)
    if not exists(destination):
        with forms.naming("JMSDestination"):
            destination = names.existing(destination.name, destination.kind, exists)
    copies = number(form, "JMSMessageCount", 1, low=1, high=_MAX_COPIES)
    draft, now_ms = _draft(form), admin.now_ms()
    if (reply_to := form.get("JMSReplyTo", "")).strip():
        with forms.naming("JMSReplyTo"):
            draft.reply_to = str(names.existing(reply_to, Kind.QUEUE, exists))
    draft.content(
        destination, now_ms, admin.caller.broker.limits
    )  # Mistakes come before questions.
    due_ms = draft.due_ms(now_ms)
    forms.ask_before_creating(admin, form, destination, "send")
    drafts = [draft] * copies
    if counter := form.get("JMSMessageCountHeader", "").strip():
        drafts = [
            replace(draft, properties=draft.properties | {counter: index + 1})
            for index in range(copies)
        ]
    await admin.messages.send_all(destination, drafts)
    amount, warning = formats.counted(copies, "message"), draft.warning() or ""
    name = names.in_full(destination)
    if due_ms is not None:
        when = f"{formats.moment(due_ms)}, in {formats.span(due_ms - now_ms)}"
        notice = f"Scheduled {amount} for {name}, first due at {when}. {warning}"
        return links.url("scheduled.jsp"), notice.strip()
    # A composite or a virtual destination has no page of its own.
    has_page = exists(destination) and not destination.is_temporary
    back = links.page_of(destination) if has_page else links.url("index.jsp")
    return back, f"Sent {amount} to {name}."


def _draft(form: Form) -> NewMessage:
    properties = parse_json(form.get("properties", "").strip() or "{}", "Properties")
    if not isinstance(properties, dict):
        raise InvalidRequest('Write Properties as a JSON object, such as {"region": "eu"}.')
    draft = NewMessage(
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
        cron=form.get("AMQ_SCHEDULED_CRON", "").strip() or None,
    )
    if form.get("bodyKind") == "map":
        return replace(draft, body_kind="map", body=parse_json(draft.body, "Body"))
    return replace(draft, body_kind="bytes") if form.get("bodyKind") == "bytes" else draft


def _span_ms(form: Form, name: str) -> int:
    return span_ms(name, form.get(name, "").strip() or 0)
