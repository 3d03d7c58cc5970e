"""What the console can change.

An action is a function that describes a `Step` and changes nothing. A GET shows the step as a
question, with the number of messages at stake; only a POST with the form's token runs it.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from mantou.admin import names
from mantou.admin.console import links
from mantou.admin.console.rendering import redirect, render
from mantou.admin.errors import status_and_code
from mantou.admin.exchange import GUARD, form_fields, management, number, required
from mantou.admin.formats import counted, outcome, retention
from mantou.admin.service import SCHEDULED, Management, Source
from mantou.admin.service.sources import SubscriptionKey
from mantou.admin.views import Affected
from mantou.core.address import Kind, queue
from mantou.core.errors import BrokerError

Form = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    label: str
    hint: str = ""
    required: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    title: str
    text: str
    button: str
    # Makes the change, and returns the page to go to and what to say there.
    run: Callable[[], Awaitable[tuple[str, str]]]
    back: str
    destructive: bool = False
    fields: tuple[Field, ...] = ()


Action = Callable[[Management, Form], Awaitable[Step]]


async def ask(action: Action, request: web.Request) -> web.Response:
    step = await action(management(request), request.query)
    return render(request, "step.html", step=step, form=dict(request.query), problem=None)


async def perform(action: Action, request: web.Request) -> web.Response:
    admin, form = management(request), await form_fields(request)
    request.app[GUARD].check_form_token(admin.user, form.get("secret", ""))
    step = await action(admin, form)
    try:
        return redirect(*await step.run())
    except BrokerError as error:
        status = status_and_code(error)[0]
        return render(
            request, "step.html", http_status=status, step=step, form=form, problem=str(error)
        )


async def _create_destination(admin: Management, form: Form) -> Step:
    noun = "topic" if form.get("JMSDestinationType") == "topic" else "queue"

    async def run() -> tuple[str, str]:
        kind, text = links.destination_in(form)
        address = names.existing(text, kind, admin.destinations.exists, only=True)
        await admin.destinations.create(address)
        return links.page_of(address), f"Created {names.in_full(address)}."

    return Step(
        title=f"New {noun}",
        text=f"A {noun} also comes into being when a program first uses it.",
        button="Create",
        run=run,
        back=links.url(f"{noun}s.jsp"),
        fields=(Field("JMSDestination", "Name", "Dots make a hierarchy, as in orders.eu"),),
    )


async def _delete_destination(admin: Management, form: Form) -> Step:
    address = links.destination_in(form)
    if address.is_queue:
        count = (await admin.destinations.queue(address.name)).pending
    else:
        count = admin.destinations.topic(address.name).stored

    async def run() -> tuple[str, str]:
        await admin.destinations.delete(address)
        return links.url(f"{address.kind.scheme}s.jsp"), f"Deleted {names.in_full(address)}."

    return Step(
        title=f"Delete {names.quoted(address.name)}?",
        text=f"This deletes the {address.kind.scheme} and {counted(count, 'message')} for good.",
        button="Delete",
        run=run,
        back=links.page_of(address),
        destructive=True,
    )


async def _set_paused(paused: bool, admin: Management, form: Form) -> Step:
    view = await admin.destinations.queue(required(form, "JMSDestination"))
    verb, page = "Pause" if paused else "Resume", links.page_of(queue(view.name))

    async def run() -> tuple[str, str]:
        await admin.destinations.set_paused(view.name, paused)
        return page, f"{verb}d {names.quoted(view.name)}."

    text = (
        "Consumers get nothing more until you resume it. Sends still succeed."
        if paused
        else f"Delivery starts again, with {counted(view.pending, 'message')} pending."
    )
    return Step(
        title=f"{verb} {names.quoted(view.name)}?", text=text, button=verb, run=run, back=page
    )


async def _choice(admin: Management, source: Source, form: Form) -> tuple[int | str, str]:
    """The messages that a form means (one by its sequence, or a selector's), and how many."""
    if "seq" in form:
        return (seq := number(form, "seq", 0)), f"1 message (number {seq})"
    if "messageId" in form:
        return await admin.messages.find(source, form["messageId"]), "1 message"
    selector = form.get("selector", "")
    count, exact = await admin.messages.count(source, selector)
    amount = counted(count, "message") if exact else f"up to {counted(count, 'message')}"
    return selector, f"{amount} matching {selector}" if selector else amount


def _outcome(verb: str, affected: Affected, where: str = "") -> str:
    return outcome(verb, affected.messages, affected.skipped, affected.reason, where)


async def _delete_messages(admin: Management, form: Form) -> Step:
    source = links.source_in(form)
    which, amount = await _choice(admin, source, form)
    page = links.page_of(source)

    async def run() -> tuple[str, str]:
        return page, _outcome("Deleted", await admin.messages.delete(source, which))

    if source is SCHEDULED:
        title, text = "Delete from the schedule?", f"This cancels {amount}, repeats included."
    else:
        name = names.quoted(links.destination_in(form).name)
        title = f"Purge {name}?" if which == "" else f"Delete from {name}?"
        text = f"This deletes {amount} for good."
    button = "Purge" if which == "" else "Delete"
    return Step(title=title, text=text, button=button, run=run, back=page, destructive=True)


async def _transfer(verb: str, admin: Management, form: Form) -> Step:
    source = links.destination_in(form)
    which, amount = await _choice(admin, source, form)
    page = links.page_of(source)

    async def run() -> tuple[str, str]:
        target = names.existing(
            required(form, "destination"), Kind.QUEUE, admin.destinations.exists
        )
        transfer = admin.messages.move if verb == "Move" else admin.messages.copy
        done = "Moved" if verb == "Move" else "Copied"
        return page, _outcome(
            done, await transfer(source, which, target), f" to {names.in_full(target)}"
        )

    return Step(
        title=f"{verb} from {names.quoted(source.name)}",
        text=f"{verb} {amount} to another destination.",
        button=verb,
        run=run,
        back=page,
        fields=(Field("destination", "To", "A queue's name, or topic://NAME"),),
    )


async def _retry(admin: Management, form: Form) -> Step:
    source = links.destination_in(form)
    which, amount = await _choice(admin, source, form)
    page = links.page_of(source)

    async def run() -> tuple[str, str]:
        return page, _outcome("Retried", await admin.messages.retry(source, which))

    text = f"This sends {amount} back. One that a durable subscriber rejected goes to it alone."
    return Step(title="Retry dead letters?", text=text, button="Retry", run=run, back=page)


async def _create_subscriber(admin: Management, form: Form) -> Step:
    async def run() -> tuple[str, str]:
        exists = admin.subscriptions.exists
        key = SubscriptionKey(
            *names.subscription(
                *links.subscription_in(form), lambda *key: exists(SubscriptionKey(*key))
            )
        )
        topic = names.existing(
            required(form, "JMSDestination"), Kind.TOPIC, admin.destinations.exists, only=True
        )
        await admin.subscriptions.create(key, str(topic), form.get("selector"), form.get("owner"))
        return links.page_of(key), f"Created {key}."

    return Step(
        title="New durable subscriber",
        text="From now on its share is kept, until a program connects under these names.",
        button="Create",
        run=run,
        back=links.url("subscribers.jsp"),
        fields=(
            Field("clientId", "Client ID"),
            Field("subscriberName", "Subscription name"),
            Field("JMSDestination", "Topic"),
            Field("selector", "Selector", "Optional, as in region = 'eu'", required=False),
            Field("owner", "Owner", "Optional: the only user who may resume it", required=False),
        ),
    )


async def _delete_subscriber(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    view = await admin.subscriptions.get(key)

    async def run() -> tuple[str, str]:
        await admin.subscriptions.delete(key)
        return links.url("subscribers.jsp"), f"Deleted {key}."

    return Step(
        title=f"Delete {key}?",
        text=f"This deletes the subscription and {'up to ' * view.upper_bound}"
        f"{counted(view.pending, 'pending message')} for good.",
        button="Delete",
        run=run,
        back=links.page_of(key),
        destructive=True,
    )


async def _rewind(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    count, topics = admin.subscriptions.replayable(key)

    async def run() -> tuple[str, str]:
        await admin.subscriptions.seek(key, form.get("time", "").strip() or "start")
        pending = (await admin.subscriptions.get(key)).pending
        return links.page_of(key), f"Rewound {key}: {counted(pending, 'message')} pending."

    kept = "".join(retention(each.retention_ms, each.retention_bytes) for each in topics[:1])
    reach = (
        f"Retention: {kept}."
        if kept
        else "The topic has no retention, so it keeps only what some subscriber still waits for."
    )
    hint = "Empty for the start. Or an age such as 2h, or a time such as 2025-03-01 09:00 (UTC)"
    return Step(
        title=f"Rewind {key}?",
        text=f"From the start, it gets up to {counted(count, 'message')}, those that it has "
        f"acknowledged included. A time skips whatever is older. {reach}",
        button="Rewind",
        run=run,
        back=links.page_of(key),
        fields=(Field("time", "Replay from", hint, required=False),),
    )


async def _skip(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    view = await admin.subscriptions.get(key)

    async def run() -> tuple[str, str]:
        await admin.subscriptions.seek(key, "end")
        return links.page_of(key), f"Moved {key} to the end."

    return Step(
        title=f"Skip the backlog of {key}?",
        text=f"It will not get {'up to ' * view.upper_bound}"
        f"{counted(view.pending, 'pending message')}. Other subscribers keep theirs.",
        button="Skip",
        run=run,
        back=links.page_of(key),
        destructive=True,
    )


async def _close_connection(admin: Management, form: Form) -> Step:
    view = admin.connections.get(required(form, "connectionID"))
    page, name = links.url("connections.jsp"), view.client_id or view.id

    async def run() -> tuple[str, str]:
        admin.connections.close(view.id)
        return page, f"Closed {name}."

    return Step(
        title=f"Close {name}?",
        text=f"It holds {counted(view.in_flight, 'unacknowledged message')}. Queues and durable "
        "subscriptions deliver theirs again. A failover client reconnects by itself.",
        button="Close connection",
        run=run,
        back=page,
        destructive=True,
    )


ACTIONS: dict[str, Action] = {
    "createDestination": _create_destination,
    "deleteDestination": _delete_destination,
    "purgeDestination": _delete_messages,
    "pauseDestination": partial(_set_paused, True),
    "resumeDestination": partial(_set_paused, False),
    "deleteMessage": _delete_messages,
    "deleteJob": _delete_messages,
    "moveMessage": partial(_transfer, "Move"),
    "copyMessage": partial(_transfer, "Copy"),
    "retryMessage": _retry,
    "createSubscriber": _create_subscriber,
    "deleteSubscriber": _delete_subscriber,
    "rewindSubscriber": _rewind,
    "skipSubscriber": _skip,
    "closeConnection": _close_connection,
}
