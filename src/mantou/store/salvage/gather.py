"""Read every page and commit of a store once, into its records and messages."""

from mantou.core.persistence.storage import CounterRecord, DestinationRecord, LogRecord
from mantou.store.embedded import manifest
from mantou.store.embedded.committer import FOLDED_KEYS
from mantou.store.salvage.btree import leaves_under, read_leaf
from mantou.store.salvage.history import History
from mantou.store.salvage.messages import Messages
from mantou.store.salvage.pages import Trust
from mantou.store.salvage.records import Records
from mantou.store.salvage.roots import OTHER_ROOTS, ROOTS
from mantou.store.sql.schema import FORMAT, MESSAGES, RECORD_TABLES, Table

_COUNTERS = RECORD_TABLES[CounterRecord]


def gather(history: History, records: Records, messages: Messages) -> set[Table]:
    """Return the tables of which every page was read."""
    pages = history.pages
    whole_leaves = bytearray(pages.count + 1)
    first_of_manifest = -1
    for number, place, page_trust in pages.with_rows():
        cells, is_whole, is_sure = read_leaf(pages, number, place)
        trust = page_trust if is_sure else max(page_trust, Trust.LIKELY)
        if is_whole and trust is Trust.SURE:
            whole_leaves[number] = 1
        for table, row, extent in cells:
            if table is MESSAGES:
                messages.add(row, extent, trust)
            elif table is manifest.MANIFEST and row[0] in FOLDED_KEYS:
                if number == ROOTS[_COUNTERS]:
                    records.add(_COUNTERS, row, trust)
            elif table is not FORMAT:
                records.add(table, row, trust)
                if table is manifest.MANIFEST and row[0] == manifest.FORMAT_KEY:
                    first_of_manifest = number if trust is Trust.SURE else first_of_manifest

    roots = dict(ROOTS)
    for root in OTHER_ROOTS:
        if first_of_manifest in leaves_under(pages, root):
            roots[manifest.MANIFEST] = root
    whole = {
        table
        for table, root in roots.items()
        if all(whole_leaves[leaf] for leaf in leaves_under(pages, root))
    }
    records.verify(whole)
    changes = [change for entry in history.entries for change in entry.changes]
    for change in changes:
        if change.table is not MESSAGES:
            records.apply(change)
    messages.mend(records.sound(LogRecord), records.sound(DestinationRecord))
    for table, rows, deleted in changes:
        if table is MESSAGES:
            for message in rows:
                messages.add_whole(message)
            messages.delete(deleted)
    return whole
