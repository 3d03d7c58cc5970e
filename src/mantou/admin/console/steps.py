"""An action is a question and a change. A GET asks, and only a POST with the form's token acts."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from aiohttp import web

from mantou.admin import views
from mantou.admin.console import forms, links
from mantou.admin.console.forms import Form, Question
from mantou.admin.console.rendering import render
from mantou.admin.console.tickets import INPUT_IS_KEPT
from mantou.admin.errors import MoreHasCome, NotFound
from mantou.admin.exchange import management, number
from mantou.admin.service import Management
from mantou.core.model.errors import BrokerError

# A yes holds for the page that showed its question, and for no later one.
_ANSWERS = ("create", "confirmed")


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    label: str
    hint: str = ""
    required: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    title: str
    lines: list[str]
    back: str
    button: str = ""  # none if there is nothing that can be done
    destructive: bool = False
    # Where the count that is shown ends. The change takes nothing that came later.
    through: int | None = None
    message: views.Message | None = None
    caption: str = ""
    answer: Form = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Action:
    ask: Callable[[Management, Form], Awaitable[Step]]
    run: forms.Run
    fields: tuple[Field, ...] = ()


def through_in(form: Form) -> int | None:
    return number(form, "through", 0) if "through" in form else None


async def delete_as_counted(form: Form, delete: Callable[..., Awaitable[None]]) -> None:
    """Where messages never stop coming no count holds, so a second yes takes them all."""
    try:
        await delete(through_in(form), with_newer=form.get("confirmed") == "all")
    except MoreHasCome as error:
        raise Question(str(error), "Delete with whatever has come", {"confirmed": "all"}) from None


async def ask(action: Action, request: web.Request) -> web.Response:
    step = await action.ask(management(request), request.query)
    return _render(request, action, step, dict(request.query))


async def perform(action: Action, request: web.Request) -> web.Response:
    return await forms.submit(action.run, partial(_ask_again, action), request)


async def _ask_again(
    action: Action, request: web.Request, form: Form, error: BrokerError, status: int
) -> web.Response:
    try:
        step = await action.ask(management(request), form)
    except BrokerError as obstacle:  # What it was about has gone, or no broker is serving.
        if isinstance(obstacle, NotFound):
            error, status = obstacle, 404
        button = "" if isinstance(error, NotFound) else "Try again"
        step = Step(title="This did not go through", lines=[], button=button, back=_home(form))
    if isinstance(error, Question) and step.button:
        destructive = step.destructive or error.destructive
        step = replace(step, button=error.button, answer=error.answer, destructive=destructive)
    problem = forms.labelled(error, {each.name: each.label for each in action.fields})
    if not (action.fields and step.button):
        problem = problem.removesuffix(INPUT_IS_KEPT)
    step = replace(step, lines=[line for line in step.lines if line != problem])
    return _render(request, action, step, form, problem, isinstance(error, Question), status)


def _home(form: Form) -> str:
    try:
        return links.back_to(links.source_in(form), form)
    except BrokerError:
        return links.url("index.jsp")


def _render(
    request: web.Request,
    action: Action,
    step: Step,
    form: Form,
    problem: str | None = None,
    is_question: bool = False,
    status: int = 200,
) -> web.Response:
    elsewhere = {
        "secret",
        "ticket",
        *_ANSWERS,
        *request.query,
        *(each.name for each in action.fields),
    }
    hidden = {"create": ""} | {name: form[name] for name in form if name not in elsewhere}
    if step.through is not None:
        hidden["through"] = str(step.through)
    return render(
        request,
        "step.html",
        http_status=status,
        step=step,
        fields=action.fields if step.button else (),
        hidden=hidden | dict(step.answer),
        form=form,
        problem=problem,
        is_question=is_question,
    )
