"""The fixture `mantou_broker`. Every pytest run loads this file, so it imports the broker late."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mantou.testing import Broker


@pytest.fixture
def mantou_broker() -> Iterator["Broker"]:
    """A running `mantou.testing.Broker` with an empty store, for this test alone."""
    from mantou.testing import Broker

    with Broker() as broker:
        yield broker
