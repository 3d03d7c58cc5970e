"""Delete, move, copy and retry one message, those that match, or all."""

from dataclasses import dataclass, replace
from functools import partial

from mantou.admin import consequences, names, views
from mantou.admin.console import links
from mantou.admin.console.forms import Form, ask_before_creating, naming
from mantou.admin.console.steps import Action, Field, Step, through_in
from mantou.admin.console.tickets import Outcome
from mantou.admin.exchange import number, required
from mantou.admin.formats import counted, outcome
from mantou.admin.service import SCHEDULED, Management, Selection, Source, SubscriptionKey
from mantou.admin.service.messages import Which
from mantou.admin.views import Affected
from mantou.core.model.address import Address, Kind


@dataclass(frozen=True, slots=True)
class _Choice:
    """What a form means, as it stands now."""

    count: views.Count
    message: views.Message | None = None
    condition: str = ""

    @property
    def is_everything(self) -> bool:
        return not (self.message or self.condition)

    def words(self, *, takes_in_flight: bool = False) -> str:
        count = self.count if takes_in_flight else consequences.waiting(self.count)
        if self.message:
            return "the message below" if count.messages else "nothing"
        return consequences.amount(count) + self.condition

    def step(self, title: str, lines: list[str], button: str, back: str) -> Step:
        through = None if self.message else self.count.through
        if self.message and self.message.in_flight and button != "Copy":
            button = ""
        return Step(
            title=title,
            lines=lines,
            button=button,
            back=back,
            through=through,
            message=self.message,
        )


async def _which(admin: Management, source: Source, form: Form) -> Which:
    if "seq" in form:
        return number(form, "seq", 0)
    if "messageId" in form:
        return await admin.messages.find(source, form["messageId"])
    return Selection(form.get("selector"), form.get("group"), through_in(form))


async def _choice(admin: Management, source: Source, form: Form) -> _Choice:
    which = await _which(admin, source, form)
    if isinstance(which, int):
        message = await admin.messages.get(source, which, whole=False)
        return _Choice(
            views.Count(messages=1, in_flight=+message.in_flight, through=which), message
        )
    count = await admin.counts.of(source, replace(which, through=None))
    return _Choice(count, None, _condition(which))


def _condition(which: Selection) -> str:
    matching = f" matching {which.selector}" * bool(which.selector)
    return " of this cause and origin" * bool(which.group) + matching


def _told(verb: str, affected: Affected, where: str = "") -> str:
    return outcome(verb, affected.messages, affected.skipped, affected.reason, where)


async def _ask_delete(admin: Management, form: Form) -> Step:
    source = links.source_in(form)
    choice = await _choice(admin, source, form)
    button = "Purge" if choice.is_everything else "Delete"
    if source is SCHEDULED:
        title, lines = (
            "Delete from the schedule?",
            [f"This cancels {choice.words(takes_in_flight=True)}, repeats included."],
        )
    else:
        name, count = names.quoted(links.destination_in(form).name), choice.count
        title = f"Purge {name}?" if choice.is_everything else f"Delete from {name}?"
        words = choice.words(takes_in_flight=choice.is_everything)
        lines = [f"This deletes {words}{consequences.and_held(count)} for good."]
        lines += consequences.of_purge(count, is_whole=choice.is_everything)
    step = choice.step(title, lines, button, links.back_to(source, form))
    return replace(step, destructive=True)


async def _delete(admin: Management, form: Form) -> Outcome:
    source = links.source_in(form)
    which = await _which(admin, source, form)
    lines = [consequences.deleted(await admin.messages.delete(source, which))]
    if isinstance(source, Address) and isinstance(which, Selection) and not which.looks_inside:
        left = await admin.counts.of(source)
        if left.messages:
            lines.append(f"Kept {counted(left.messages, 'message')} that came after the count.")
        lines += consequences.still_to_come(left, held=True)
    return links.back_to(source, form), " ".join(lines)


async def _ask_transfer(verb: str, admin: Management, form: Form) -> Step:
    source = links.backlog_in(form)
    choice = await _choice(admin, source, form)
    lines = [f"{verb} {choice.words(takes_in_flight=verb == 'Copy')} to another destination."]
    if verb == "Move":
        lines += consequences.left_in_flight(choice.count)
        if held := choice.count.held:
            lines.append(f"It also moves {counted(held, 'message')} held for a retry.")
    lines += consequences.still_to_come(choice.count, held=verb != "Move")
    name = names.label(source) if isinstance(source, SubscriptionKey) else names.quoted(source.name)
    return choice.step(f"{verb} from {name}", lines, verb, links.back_to(source, form))


async def _transfer(verb: str, admin: Management, form: Form) -> Outcome:
    source = links.backlog_in(form)
    which = await _which(admin, source, form)
    with naming("destination"):
        text = required(form, "destination")
        target = names.existing(text, Kind.QUEUE, admin.destinations.exists)
    ask_before_creating(admin, form, target, verb.lower())
    transfer = admin.messages.move if verb == "Move" else admin.messages.copy
    affected = await transfer(source, which, target)
    done = "Moved" if verb == "Move" else "Copied"
    return links.back_to(source, form), _told(done, affected, f" to {names.in_full(target)}")


async def _ask_retry(admin: Management, form: Form) -> Step:
    source = links.destination_in(form)
    which = await _which(admin, source, form)
    if isinstance(which, int):
        message = await admin.messages.get(source, which, whole=False)
        preview = await admin.retries.preview(source, which)
        choice = _Choice(preview.count, message)
    else:
        preview = await admin.retries.preview(source, replace(which, through=None))
        choice = _Choice(preview.count, None, _condition(which))
    lines = [
        f"This sends {choice.words()} back. One that a durable subscriber rejected goes to it "
        "alone.",
        *consequences.made_again(preview.creates),
        *consequences.left_in_flight(choice.count),
    ]
    if preview.stay:
        lines.append(f"It leaves {counted(preview.stay, 'message')} here. {preview.reason}")
    button = "Retry" if consequences.waiting(choice.count).messages else ""
    step = choice.step("Retry dead letters?", lines, button, links.back_to(source, form))
    if form.get("group"):
        example = await admin.browsing.after(source, Selection(group=form["group"]), 0, 1)
        step = replace(step, message=next(iter(example.items), None), caption="The first of them")
    return step


async def _retry(admin: Management, form: Form) -> Outcome:
    source = links.destination_in(form)
    affected = await admin.messages.retry(source, await _which(admin, source, form))
    return links.back_to(source, form), _told("Retried", affected)


_TARGET = (Field("destination", "To", "A queue's name, or topic://NAME"),)

DELETE = Action(_ask_delete, _delete)
MOVE = Action(partial(_ask_transfer, "Move"), partial(_transfer, "Move"), _TARGET)
COPY = Action(partial(_ask_transfer, "Copy"), partial(_transfer, "Copy"), _TARGET)
RETRY = Action(_ask_retry, _retry)
