"""The fixture `mantou_broker`. Every pytest run loads this file, so it imports the broker late."""

from collections.abc import Iterator
from os import PathLike
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mantou.testing import Broker


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "mantou_config(config): an activemq.xml for mantou_broker, as a path or as text"
    )


@pytest.fixture
def mantou_config() -> str | PathLike[str] | None:
    """Override this to give `mantou_broker` an activemq.xml, as a path or as text."""
    return None


@pytest.fixture
def mantou_broker(
    request: pytest.FixtureRequest, mantou_config: str | PathLike[str] | None
) -> Iterator["Broker"]:
    """A running `mantou.testing.Broker` with an empty store, for this test alone.

    Its configuration is the nearest marker `mantou_config`, or else the fixture of that name.
    """
    from mantou.testing import Broker

    if (marker := request.node.get_closest_marker("mantou_config")) is not None:
        if len(marker.args) != 1 or marker.kwargs:
            raise TypeError("Write @pytest.mark.mantou_config(X), where X is a path or XML text.")
        (mantou_config,) = marker.args
    with Broker(config=mantou_config) as broker:
        yield broker
