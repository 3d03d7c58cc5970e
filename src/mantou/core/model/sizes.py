"""The sizes of windows, pages and batches. No result depends on them, so a test may shrink them."""

from dataclasses import dataclass
from typing import Final

from mantou.core.model.settings import KB, MB

LARGE_BYTES: Final = 128 * 1024


@dataclass(frozen=True, slots=True)
class Sizes:
    # What a reader may hold of its logs.
    min_window_bytes: int = 16 * KB
    max_window_bytes: int = 2 * MB
    page_rows: int = 256
    # A selector decodes each message, so its pages are shorter, to keep the loop responsive.
    filtered_page_rows: int = 128
    page_bytes: int = 1 * MB  # for all that is not a reader
    # From here on a message is shared by its readers, counted, and made to wait for memory.
    large_bytes: int = LARGE_BYTES
    max_outgoing_bytes: int = 512 * MB  # of those, in all windows and unsent output together
    # What may be reserved for a busy owner of message groups, so that other groups can pass.
    reserved_bytes: int = 2 * MB
    # How many messages ahead of delivery the dispatch mark is stored.
    mark_headroom: int = 2_048
    few_readers: int = 4  # So few readers or logs gain nothing by working together.
    unfinished_per_record: int = 32
    turn_bytes: int = 8 * MB  # of a batch, which are made into rows in one turn of the loop
    retained_leaf_bytes: int = 4 * KB  # of names, in a leaf of the retained messages' index
    # With more topics than this, the broker forgets those that are idle.
    kept_topics: int = 10_000
