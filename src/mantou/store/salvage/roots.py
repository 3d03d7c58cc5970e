"""The page at which each table begins, known without the schema, which may be the damage.

Roots come first in the file, in the order of their making. A format that adds a table or an index
moves them, and differently in a store that was upgraded: tests/store/test_salvage.py then fails.
"""

from collections.abc import Iterable
from typing import Final

from mantou.store.embedded.committer import FOLDED_KEYS
from mantou.store.embedded.manifest import MANIFEST
from mantou.store.salvage.btree import read_leaf
from mantou.store.salvage.pages import Pages
from mantou.store.sql.schema import FORMAT, MESSAGES, RECORD_TABLES

ROOTS: Final = {
    table: root for root, table in enumerate([FORMAT, *RECORD_TABLES.values(), MESSAGES], 3)
}
# Two indexes, the manifest and `mantou_commit_log`. A backup has them in another order.
OTHER_ROOTS: Final = range(ROOTS[MESSAGES] + 1, ROOTS[MESSAGES] + 5)


def formats_reached(pages: Pages) -> set[int]:
    return set(_small_rows(pages, [ROOTS[FORMAT]]))


def folded(pages: Pages) -> tuple[int | None, int]:
    """The salt that the tables name, if that can be read, and their last commit or 0."""
    salt, number, _ = map(_small_rows(pages, OTHER_ROOTS).get, FOLDED_KEYS)
    return salt, number or 0


def _small_rows(pages: Pages, roots: Iterable[int]) -> dict[int, int]:
    """`mantou_commit_log` has the shape of the manifest, and keys that the manifest never has."""
    return {
        cell.row[0]: cell.row[-1]
        for root in roots
        if root <= pages.count
        for cell in read_leaf(pages, root, pages.place_of(root)).cells
        if cell.table is FORMAT or (cell.table is MANIFEST and cell.row[0] in FOLDED_KEYS)
    }
