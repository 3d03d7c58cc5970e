"""Without a login, only programs and the pages that a setting names may open a WebSocket."""

import pytest

from mantou.config.settings import Settings
from mantou.core.model.access import User
from mantou.core.model.errors import AccessDenied
from mantou.security.settings import SecuritySettings
from mantou.server.origins import OriginRule

BROWSER, LIBRARY = "Mozilla/5.0", ""
NEAR, FAR = "127.0.0.1", "192.0.2.1"
PAGE = "https://app.example"


def admits(origin, host="localhost:61614", user_agent=BROWSER, peer=NEAR, **settings):
    try:
        OriginRule(Settings(**settings)).check(origin, host=host, user_agent=user_agent, peer=peer)
    except AccessDenied:
        return False
    return True


@pytest.mark.parametrize("origin", [PAGE, "http://localhost:8000", "http://localhost", "null", ""])
@pytest.mark.parametrize("user_agent", [BROWSER, LIBRARY])
def test_another_origin_needs_the_setting(origin, user_agent):
    assert not admits(origin, user_agent=user_agent)
    assert admits(origin, user_agent=user_agent, ws_allowed_origins=("*",))


@pytest.mark.parametrize(
    "host", ["localhost:61614", "127.0.0.1:1", "[::1]:1", "::1:1", "192.0.2.2"]
)
def test_a_library_may_give_no_origin_or_the_brokers_own(host):
    assert admits(None, host) and admits(f"http://{host}", host) and admits(f"https://{host}", host)


def test_a_page_that_points_its_own_name_at_the_broker_stays_out():
    origin, host = "http://rebound.example:61614", "rebound.example:61614"

    assert not admits(origin, host, BROWSER, NEAR)
    assert not admits(origin, host, BROWSER, FAR)
    assert not admits(origin, host, LIBRARY, NEAR)
    assert admits(origin, host, LIBRARY, FAR)


def test_with_logins_any_page_may_try_unless_the_setting_names_some():
    logins = SecuritySettings(accounts=())
    anonymous = SecuritySettings(accounts=(), anonymous=User("anyone", frozenset()))

    assert admits(PAGE, security=logins)
    assert not admits(PAGE, security=anonymous)
    assert admits(PAGE, security=logins, ws_allowed_origins=(PAGE,))
    assert not admits(f"{PAGE}.other.example", security=logins, ws_allowed_origins=(PAGE,))
