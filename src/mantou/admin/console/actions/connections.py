"""Close a connection."""

from mantou.admin.console import links
from mantou.admin.console.forms import Form
from mantou.admin.console.steps import Action, Step
from mantou.admin.console.tickets import Outcome
from mantou.admin.exchange import required
from mantou.admin.formats import counted
from mantou.admin.service import Management


async def _ask_close(admin: Management, form: Form) -> Step:
    view = admin.connections.get(required(form, "connectionID"))
    return Step(
        title=f"Close {view.client_id or view.id}?",
        lines=[
            f"It holds {counted(view.in_flight, 'unacknowledged message')}. Queues and durable "
            "subscriptions deliver theirs again. A failover client reconnects by itself."
        ],
        button="Close connection",
        back=links.back_to_list("connections.jsp", form),
        destructive=True,
    )


async def _close(admin: Management, form: Form) -> Outcome:
    view = admin.connections.get(required(form, "connectionID"))
    admin.connections.close(view.id)
    return links.back_to_list("connections.jsp", form), f"Closed {view.client_id or view.id}."


CLOSE = Action(_ask_close, _close)
