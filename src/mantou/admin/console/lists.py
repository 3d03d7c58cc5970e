"""What a page shows of a backlog: which messages, and where among the others they lie."""

from dataclasses import dataclass, field

from aiohttp import web

from mantou.admin import views
from mantou.admin.exchange import MAX_NUMBER, management, number
from mantou.admin.service import SCHEDULED, Selection, Source
from mantou.core.model.errors import AccessDenied, InvalidSelector

_ROWS = 50
# A link to another page sets one of these, and drops the others.
_NOWHERE: dict[str, object] = {"after": "", "before": "", "offset": ""}


@dataclass(slots=True)
class Listing:
    source: Source
    selector: str
    group: str
    items: list[views.Message] = field(default_factory=list)
    earlier: int | None = None
    total: int | None = None
    pages: dict[str, dict[str, object]] = field(default_factory=dict)  # by their links' labels
    problem: str | None = None
    is_hidden: bool = False

    @property
    def status(self) -> int:
        return 400 if self.problem else 200


async def listing(request: web.Request, source: Source) -> Listing:
    query = request.query
    found = Listing(source, query.get("selector", "").strip(), query.get("group", ""))
    try:
        await (_by_due_time if source is SCHEDULED else _by_sequence)(request, found)
    except InvalidSelector as error:
        found.problem = str(error)
    except AccessDenied:
        found.is_hidden = True
    return found


async def _by_sequence(request: web.Request, found: Listing) -> None:
    browsing, selection = management(request).browsing, Selection(found.selector, found.group)
    after, before = (number(request.query, name, 0) for name in ("after", "before"))
    page = await browsing.before(found.source, selection, before, _ROWS) if before else None
    if page is None or page.previous is None:  # The first page is always a whole one.
        page = await browsing.after(found.source, selection, 0 if before else after, _ROWS)
    found.items = page.items
    found.earlier, found.total = await browsing.position(found.source, selection, page)
    if page.previous is not None and found.earlier != 0:
        found.pages |= {"First": _NOWHERE, "Previous": _NOWHERE | {"before": page.previous}}
    if page.next is not None:
        found.pages["Next"] = _NOWHERE | {"after": page.next}
        found.pages["Last"] = _NOWHERE | {"before": MAX_NUMBER}


async def _by_due_time(request: web.Request, found: Listing) -> None:
    offset = number(request.query, "offset", 0)
    page = await management(request).browsing.scheduled(Selection(found.selector), offset, _ROWS)
    found.items, found.earlier, found.total = page.items, offset, page.total
    last = max(0, page.total - 1) // _ROWS * _ROWS
    if offset:
        previous = min(max(0, offset - _ROWS), last)
        found.pages |= {"First": _NOWHERE, "Previous": _NOWHERE | {"offset": previous}}
    if offset + _ROWS < page.total:
        found.pages["Next"] = _NOWHERE | {"offset": offset + _ROWS}
        found.pages["Last"] = _NOWHERE | {"offset": last}
