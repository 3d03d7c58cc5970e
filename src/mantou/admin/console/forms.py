"""Take in a form. Whatever refuses it, the form is shown again with what was typed."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from mantou.admin import names
from mantou.admin.console.rendering import TICKETS, redirect
from mantou.admin.console.tickets import STALE, Outcome
from mantou.admin.errors import status_and_code
from mantou.admin.exchange import GUARD, form_fields, management
from mantou.admin.service import Management
from mantou.core.model.address import Address
from mantou.core.model.errors import AccessDenied, BrokerError, InvalidDestination

Form = Mapping[str, str]
Run = Callable[[Management, Form], Awaitable[Outcome]]
ShowAgain = Callable[[BrokerError, int], Awaitable[web.Response]]
Show = Callable[[web.Request, Form, BrokerError, int], Awaitable[web.Response]]

# For a refusal that ends the request from outside, as the loss of the store does.
SHOW_AGAIN = web.RequestKey[ShowAgain]("show_again")


class Question(BrokerError):
    """What was typed needs a yes first. Sending the form again with `answer` gives it."""

    def __init__(self, text: str, button: str, answer: Form, *, destructive: bool = False) -> None:
        super().__init__(text)
        self.button = button
        self.answer = answer
        self.destructive = destructive


async def submit(run: Run, show: Show, request: web.Request) -> web.Response:
    admin, form = management(request), await form_fields(request)
    show_again: ShowAgain = partial(show, request, form)
    request[SHOW_AGAIN] = show_again
    try:
        if not request.app[GUARD].is_form_token(admin.user, form.get("secret", "")):
            raise AccessDenied(STALE)
        asked = {**form, "": request.path}
        return redirect(*await request.app[TICKETS].once(asked, partial(run, admin, form)))
    except BrokerError as error:
        return await show_again(error, status_and_code(error)[0])


def ask_before_creating(admin: Management, form: Form, address: Address, verb: str) -> None:
    """A typo looks like a new name. A script's form has no field `create`, and is not asked."""
    new = admin.destinations.would_create(address)
    named = ", ".join(map(names.in_full, new))
    if new and form.get("create", named) != named and all(map(admin.may.manage, new)):
        text = f"There is no {named}. Check the name, or create it now."
        raise Question(text, f"Create and {verb}", {"create": named})


def labelled(error: BrokerError, labels: Mapping[str, str]) -> str:
    """An error begins with the name that a program gives the field, and a page has its own."""
    return re.sub(r"^\w+(?=:? )", lambda name: labels.get(name[0], name[0]), str(error))


@contextmanager
def naming(field: str) -> Iterator[None]:
    """Say in which field a destination is mistyped."""
    try:
        yield
    except InvalidDestination as error:
        raise InvalidDestination(f"{field}: {error}") from None
