from contextlib import ExitStack
from pathlib import Path

import pytest

import mantou
from mantou.testing import Broker
from tests.admin.web import Web


@pytest.fixture
def broker():
    """Topics under `kept.` have a retention, `small` holds 1 KB, and `fork` forwards."""
    with Broker(config=Path(__file__).parent / "conf" / "retention.xml") as started:
        yield started


@pytest.fixture
def web(broker):
    return Web(broker.http_url)


@pytest.fixture
def connect(broker):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(mantou.connect(broker.url, **options))
