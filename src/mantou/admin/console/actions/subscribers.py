"""Create, share, delete, rewind and skip a subscription."""

from functools import partial

from mantou.admin import consequences, names, views
from mantou.admin.console import links
from mantou.admin.console.forms import Form, Question, ask_before_creating, naming
from mantou.admin.console.steps import Action, Field, Step, delete_as_counted, through_in
from mantou.admin.console.tickets import Outcome
from mantou.admin.exchange import number, required
from mantou.admin.formats import counted, retention
from mantou.admin.service import Management
from mantou.core.model.address import Kind
from mantou.core.model.subscription_key import SHARED_PREFIX, Namespace

_MAX_NAMED = 3


async def _ask_create(admin: Management, form: Form) -> Step:
    return Step(
        title="New durable subscriber",
        lines=["From now on its share is kept, until a program connects under these names."],
        button="Create",
        back=links.url("subscribers.jsp"),
    )


async def _ask_create_shared(admin: Management, form: Form) -> Step:
    return Step(
        title="New shared subscription",
        lines=[
            "From now on its share is kept. Any number of programs join by consuming from the "
            f"queue {SHARED_PREFIX}NAME.TOPIC."
        ],
        button="Create",
        back=links.url("subscribers.jsp"),
    )


async def _create_shared(admin: Management, form: Form) -> Outcome:
    return await _create(admin, {**form, "namespace": Namespace.SHARED.label})


async def _create(admin: Management, form: Form) -> Outcome:
    exists = admin.subscriptions.exists
    key = names.subscription(links.subscription_in(form), exists)
    with naming("JMSDestination"):
        text = required(form, "JMSDestination")
        topic = names.existing(text, Kind.TOPIC, admin.destinations.exists, only=True)
    existed = exists(key)
    if not existed:
        ask_before_creating(admin, form, topic, "subscribe")
    await admin.subscriptions.create(key, str(topic), form.get("selector"), form.get("owner"))
    if not existed:
        return links.page_of(key), f"Created {names.label(key)}."
    owner = (await admin.subscriptions.get(key)).owner
    return links.page_of(
        key
    ), f"{names.label(key)} exists already." + f" Its owner is {owner}." * bool(owner)


async def _ask_share(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    count = await admin.counts.of(key)
    return Step(
        title=f"Share {names.label(key)}?",
        lines=[
            f"It keeps {consequences.with_held(count, 'pending message')}, and any number of "
            "consumers can then share them.",
            "Its program joins as a member if it subscribes as before. This cannot be undone.",
        ],
        button="Share",
        back=links.back_to(key, form),
        through=count.through,
    )


async def _share(admin: Management, form: Form) -> Outcome:
    key, name = links.subscription_in(form), form.get("sharedName", "").strip() or None
    view = await admin.subscriptions.get(
        await admin.subscriptions.share(key, name, through_in(form))
    )
    joining = consequences.how_to_join(view.queue or "", view.selector)
    return links.page_of(view.key), f"{names.label(key)} is now {names.label(view.key)}. {joining}"


async def _ask_delete(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    count = await admin.counts.of(key)
    lost = consequences.with_held(count, "pending message")
    return Step(
        title=f"Delete {names.label(key)}?",
        lines=[
            f"This deletes the subscription and {lost} for good.",
            "Whatever is published afterwards is lost to it too.",
            *consequences.of_deleting(key),
        ],
        button="Delete",
        back=links.back_to(key, form),
        destructive=True,
        through=count.through,
    )


async def _delete(admin: Management, form: Form) -> Outcome:
    key = links.subscription_in(form)
    count = await admin.counts.of(key)
    await delete_as_counted(form, partial(admin.subscriptions.delete, key))
    lost = consequences.with_held(count, "pending message")
    return links.url("subscribers.jsp"), f"Deleted {names.label(key)} and {lost}."


async def _ask_rewind(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    replayable, topics = await admin.subscriptions.replayable(key)
    count = await admin.counts.of(key)
    return Step(
        title=f"Rewind {names.label(key)}?",
        lines=[
            f"From the start, it gets up to {counted(replayable, 'message')}, those that it has "
            "acknowledged included. If a time would skip pending messages, you are asked first.",
            *_reach(topics),
            *consequences.in_flight(count.in_flight, "may process", " twice"),
            *consequences.still_to_come(count, held=True),
        ],
        button="Rewind",
        back=links.back_to(key, form),
        through=count.through,
    )


def _reach(topics: list[views.Topic]) -> list[str]:
    by_retention: dict[str, list[str]] = {}
    for each in topics:
        kept = retention(each.retention_ms, each.retention_bytes)
        by_retention.setdefault(kept, []).append(names.quoted(each.name))
    lines = []
    for kept, which in by_retention.items():
        more = f" and {len(which) - _MAX_NAMED:,} more" * (len(which) > _MAX_NAMED)
        named = ", ".join(sorted(which)[:_MAX_NAMED]) + more
        limit = kept or "none, so only what some subscriber still waits for is kept"
        lines.append(f"Retention of {named}: {limit}.")
    return lines


async def _rewind(admin: Management, form: Form) -> Outcome:
    key, to = links.subscription_in(form), form.get("time", "").strip() or "start"
    admin.subscriptions.check_not_replaced(key, through_in(form))
    through = number(form, "skips", 0) if "skips" in form else None
    if through is None or form.get("confirmed") != to:
        count = await admin.counts.skipped_by(key, to)
        through = count.through
        if (count.messages or count.held) and admin.may.change(key):
            lost = consequences.with_held(count, "pending message")
            text = f"This skips {lost} from before that time, which it has not acknowledged."
            raise Question(
                " ".join([text, *consequences.in_flight(count.in_flight)]),
                f"Skip {consequences.amount(count)} and rewind",
                {"confirmed": to, "skips": str(through)},
                destructive=True,
            )
    await admin.subscriptions.seek(key, to, through)
    return links.back_to(
        key, form
    ), f"Rewound {names.label(key)}: {consequences.amount(await admin.counts.of(key))} pending."


async def _ask_skip(admin: Management, form: Form) -> Step:
    key = links.subscription_in(form)
    count = await admin.counts.of(key)
    return Step(
        title=f"Skip the backlog of {names.label(key)}?",
        lines=[
            f"It will not get {consequences.with_held(count, 'pending message')}.",
            "Other subscribers keep theirs.",
            *consequences.in_flight(count.in_flight),
        ],
        button="Skip",
        back=links.back_to(key, form),
        destructive=True,
        through=count.through,
    )


async def _skip(admin: Management, form: Form) -> Outcome:
    key = links.subscription_in(form)
    skipped = await admin.subscriptions.seek(key, "end", through_in(form))
    left = await admin.counts.of(key)
    lines = [f"Skipped {consequences.with_held(skipped)} of {names.label(key)}."]
    if left.messages:
        lines.append(f"Kept {consequences.amount(left)} that came after the count.")
    return links.back_to(key, form), " ".join(lines + consequences.still_to_come(left, held=True))


_WHAT_TO_KEEP = (
    Field("JMSDestination", "Topic"),
    Field("selector", "Selector", "Optional, as in region = 'eu'", required=False),
)
_NAME_HINT = "No dot, comma, * or >"

CREATE = Action(
    _ask_create,
    _create,
    (
        Field("clientId", "Client ID"),
        Field("subscriberName", "Subscription name"),
        *_WHAT_TO_KEEP,
        Field("owner", "Owner", "Optional: the only user who may resume it", required=False),
    ),
)
CREATE_SHARED = Action(
    _ask_create_shared,
    _create_shared,
    (Field("subscriberName", "Subscription name", _NAME_HINT), *_WHAT_TO_KEEP),
)
SHARE = Action(
    _ask_share,
    _share,
    (Field("sharedName", "New name", f"Empty to keep its name. {_NAME_HINT}", required=False),),
)
DELETE = Action(_ask_delete, _delete)
_TIME_HINT = "Empty for the start. Or an age such as 2h, or a time such as 2025-03-01 09:00 (UTC)"
REWIND = Action(_ask_rewind, _rewind, (Field("time", "Replay from", _TIME_HINT, required=False),))
SKIP = Action(_ask_skip, _skip)
