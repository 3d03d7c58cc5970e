"""Create, delete, pause and resume a queue or a topic."""

from functools import partial

from mantou.admin import consequences, names
from mantou.admin.console import links
from mantou.admin.console.forms import Form, naming
from mantou.admin.console.steps import Action, Field, Step, delete_as_counted
from mantou.admin.console.tickets import Outcome
from mantou.admin.exchange import required
from mantou.admin.formats import counted
from mantou.admin.service import Management
from mantou.core.model.address import queue


async def _ask_create(admin: Management, form: Form) -> Step:
    noun = "topic" if form.get("JMSDestinationType") == "topic" else "queue"
    return Step(
        title=f"New {noun}",
        lines=[f"A {noun} also comes into being when a program first uses it."],
        button="Create",
        back=links.url(f"{noun}s.jsp"),
    )


async def _create(admin: Management, form: Form) -> Outcome:
    kind, text = links.destination_in(form)
    with naming("JMSDestination"):
        address = names.existing(text, kind, admin.destinations.exists, only=True)
    existed, name = admin.destinations.exists(address), names.in_full(address)
    await admin.destinations.create(address)
    return links.page_of(address), f"{name} exists already." if existed else f"Created {name}."


async def _ask_delete(admin: Management, form: Form) -> Step:
    address = links.destination_in(form)
    count = await admin.counts.of(address)
    if obstacle := admin.destinations.obstacle(address):
        title = f"{names.quoted(address.name)} cannot be deleted now"
        return Step(title=title, lines=[obstacle], back=links.back_to(address, form))
    return Step(
        title=f"Delete {names.quoted(address.name)}?",
        lines=[
            f"This deletes the {address.kind.scheme} and {consequences.with_held(count)} for good.",
            *consequences.of_deletion(count),
        ],
        button="Delete",
        back=links.back_to(address, form),
        destructive=True,
        through=count.through,
    )


async def _delete(admin: Management, form: Form) -> Outcome:
    address = links.destination_in(form)
    count = await admin.counts.of(address)
    await delete_as_counted(form, partial(admin.destinations.delete, address))
    page = links.back_to_list(f"{address.kind.scheme}s.jsp", form)
    return page, consequences.gone(names.in_full(address), count)


async def _ask_switch(paused: bool, admin: Management, form: Form) -> Step:
    view = await admin.destinations.queue(required(form, "JMSDestination"))
    verb = "Pause" if paused else "Resume"
    lines = [f"Delivery starts again, with {counted(view.pending, 'message')} pending."]
    if paused:
        lines = ["Consumers get nothing more until you resume it. Sends still succeed."]
        lines += consequences.in_flight(view.in_flight)
    back = links.back_to(queue(view.name), form)
    return Step(title=f"{verb} {names.quoted(view.name)}?", lines=lines, button=verb, back=back)


async def _switch(paused: bool, admin: Management, form: Form) -> Outcome:
    name = required(form, "JMSDestination")
    await admin.destinations.set_paused(name, paused)
    lines = [f"{'Paused' if paused else 'Resumed'} {names.quoted(name)}."]
    if paused:
        lines += consequences.in_flight((await admin.destinations.queue(name)).in_flight)
    return links.back_to(queue(name), form), " ".join(lines)


CREATE = Action(
    _ask_create,
    _create,
    (Field("JMSDestination", "Name", "Dots make a hierarchy, as in orders.eu"),),
)
DELETE = Action(_ask_delete, _delete)
PAUSE = Action(partial(_ask_switch, True), partial(_switch, True))
RESUME = Action(partial(_ask_switch, False), partial(_switch, False))
