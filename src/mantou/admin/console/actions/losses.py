"""Dismiss the losses that a question has shown."""

from mantou.admin.console import links
from mantou.admin.console.forms import Form
from mantou.admin.console.steps import Action, Step
from mantou.admin.console.tickets import Outcome
from mantou.admin.exchange import number
from mantou.admin.formats import dismissed, lost
from mantou.admin.service import Management


async def _ask(admin: Management, form: Form) -> Step:
    admin.losses.check_may_dismiss()
    losses, back = admin.losses.report(), links.url("losses.jsp")
    if not losses.count:
        return Step(title="There is no loss to dismiss", lines=[], back=back)
    return Step(
        title=f"Dismiss the loss of {lost(losses.messages, losses.uncounted)}?",
        lines=[
            *(f"{each.where or 'Unknown place'}: {lost(each.messages)}." for each in losses.items),
            "This deletes the report and ends the alarm. The quarantine keeps its messages.",
        ],
        button="Dismiss",
        back=back,
        destructive=True,
        through=losses.through,
    )


async def _dismiss(admin: Management, form: Form) -> Outcome:
    outcome = await admin.losses.dismiss(number(form, "through", 0))
    return links.url("losses.jsp"), dismissed(outcome.dismissed, outcome.left)


DISMISS = Action(_ask, _dismiss)
