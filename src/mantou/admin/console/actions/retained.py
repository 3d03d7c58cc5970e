"""Clear the retained messages of a topic or a wildcard."""

from mantou.admin import consequences, names
from mantou.admin.console import links
from mantou.admin.console.forms import Form
from mantou.admin.console.steps import Action, Step, through_in
from mantou.admin.console.tickets import Outcome
from mantou.admin.exchange import required
from mantou.admin.formats import counted
from mantou.admin.service import Management


async def _ask(admin: Management, form: Form) -> Step:
    pattern = required(form, "JMSDestination")
    count = await admin.retained.count(pattern)
    return Step(
        title=f"Clear what {names.quoted(pattern)} retains?",
        lines=[
            f"This deletes {consequences.amount(count, 'retained message')} for good.",
            "Subscribers are not told, and keep the copies that wait for them.",
        ],
        button="Clear",
        back=links.url("retained.jsp"),
        destructive=True,
        through=count.through,
    )


async def _clear(admin: Management, form: Form) -> Outcome:
    cleared = await admin.retained.clear(required(form, "JMSDestination"), through_in(form))
    return links.url("retained.jsp"), f"Cleared {counted(cleared.messages, 'retained message')}."


CLEAR = Action(_ask, _clear)
