"""`<destinations>` creates a shared subscription before its first member has run."""

import pytest

import mantou
from mantou.config.errors import ConfigError
from mantou.testing import Broker
from tests.client.steps import consume


def listing(name):
    return f'<broker><destinations><queue physicalName="{name}"/></destinations></broker>'


@pytest.mark.parametrize(
    "name", ["Mantou.Shared.s.orders.>", "Mantou.Shared.s.orders.eu, Mantou.Shared.s.orders.us"]
)
def test_it_collects_from_a_wildcard_and_from_a_list(name):
    with Broker(config=listing(name)) as broker, mantou.connect(broker.url) as connection:
        for region in "eu", "us":
            connection.topic(f"orders.{region}").send(region)
        assert consume(connection.queue(name).subscribe(), 2) == ["eu", "us"]


@pytest.mark.parametrize(
    ("name", "says"),
    [("Mantou.Shared.s", "and no topic"), ("Mantou.Shared.s.a,b", "beside something else")],
)
def test_a_name_that_cannot_be_one_is_refused(name, says):
    with pytest.raises(ConfigError, match=says), Broker(config=listing(name)):
        pytest.fail("It started.")
