"""The Java cases, through ActiveMQ's stock clients, on every kind of store."""

import pytest

from tests.interop.jms import JAKARTA_SOURCES, SOURCES, cases_in

SETUPS = [
    ("5.17", "embedded"),
    ("6.x", "embedded"),
    ("5.17", "postgresql"),
    ("6.x", "mysql"),
]


@pytest.mark.parametrize("case", cases_in(SOURCES), ids=lambda case: case.name)
@pytest.mark.parametrize(("client", "store"), SETUPS)
def test_jms(java, case, reference):
    if reference and case.beyond_activemq:
        pytest.skip(f"not promised by ActiveMQ: {case.beyond_activemq}")
    java(case.name)


@pytest.mark.parametrize("case", cases_in(JAKARTA_SOURCES), ids=lambda case: case.name)
@pytest.mark.parametrize("client", ["6.x"])
def test_jakarta(java, case):
    java(case.name)
