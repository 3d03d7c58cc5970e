"""A request that Jetty's files refuse is refused here."""

import pytest

import mantou
from mantou.testing import Broker
from tests.admin.web import Web
from tests.config.files import bean
from tests.config.jetty import (
    JETTY,
    PAGES,
    REALM,
    address_filter,
    application,
    constraint,
    put,
    with_configure,
    with_descriptor,
    with_jetty,
)

ROUTES = {
    "pages": ("GET", "/admin/queues.jsp"),
    "xml": ("GET", "/admin/xml/queues.jsp"),
    "jolokia": ("GET", "/api/jolokia/version"),
    "receive": ("GET", "/api/message/q?type=queue&readTimeout=1"),
    "send": ("POST", "/api/message/t?body=x"),
    "v1": ("GET", "/api/v1/queues"),
    "v1-send": ("POST", "/api/v1/topics/t/messages"),
    "metrics": ("GET", "/metrics"),
}
ALL = set(ROUTES)


def open_routes(file):
    """What the administrator, the user and the monitor may each reach."""
    found = []
    with Broker(config=file) as broker:
        with mantou.connect(broker.url) as connection:
            connection.queue("q").send("x")
            connection.topic("t").send("x")
        for user in ("olga", "vic", "mona"):
            web, json = Web(broker.http_url, f"{user}:pw"), {"Content-Type": "application/json"}
            if web.get("/").status == 401:  # Each further try would be held up for longer.
                found.append(set())
                continue
            statuses = {
                name: web.request(method, path, '{"body": "x"}' * (method == "POST"), json).status
                for name, (method, path) in ROUTES.items()
            }
            assert set(statuses.values()) <= {200, 204, 403}
            found.append({name for name, status in statuses.items() if status < 300})
        assert Web(broker.http_url).get("/healthz").status == 200
    return found


@pytest.mark.parametrize(
    ("beans", "expected"),
    [
        ("", [ALL, ALL, set()]),
        (constraint("/api/*", "admin"), [ALL, {"pages", "xml", "metrics"}, set()]),
        (constraint("/api/jolokia/*", "admin"), [ALL, ALL - {"jolokia"}, set()]),
        (constraint("/api/jolokia/*", "admin,monitor"), [ALL, ALL - {"jolokia"}, {"jolokia"}]),
        (constraint("/admin/xml/*", "monitor"), [ALL - {"xml"}, ALL - {"xml"}, {"xml"}]),
        (
            constraint("/api/message/*", "admin"),
            [ALL, ALL - {"receive", "send", "v1-send"}, set()],
        ),
        (
            constraint("/api/message/*", "admin", method="POST"),
            [ALL, ALL - {"send", "v1-send"}, set()],
        ),
        (
            constraint("/api/message/*", "admin", methodOmissions="POST"),
            [ALL, ALL - {"receive"}, set()],
        ),
        (constraint("/api/jolokia/*", ""), [ALL - {"jolokia"}, ALL - {"jolokia"}, set()]),
        (constraint("/*", "", method="TRACE"), [ALL, ALL, set()]),
        (
            constraint("/api/jolokia/*", "", login="false") + constraint("/api/jolokia/*", "admin"),
            [ALL, ALL - {"jolokia"}, set()],
        ),
        (constraint("/api/jolokia/*", "*"), [ALL, ALL, set()]),
        (
            constraint("/admin/*", "admin") + constraint("/api/*", "user,admin"),
            [ALL, {"jolokia"}, set()],
        ),
        (
            constraint("/admin/browse.jsp", "admin"),
            [ALL, ALL - {"v1", "v1-send", "metrics"}, set()],
        ),
        (
            application("admin"),
            [ALL - {"jolokia", "receive", "send"}, {"pages", "xml", "v1", "metrics"}, set()],
        ),
    ],
)
def test_each_role_reaches_what_jettys_constraints_leave_it(tmp_path, beans, expected):
    assert open_routes(with_jetty(tmp_path, REALM + PAGES + beans)) == expected


def test_the_constraints_of_the_newest_releases_hold_too(tmp_path):
    puts = put("/admin/*", "admin") + put("/api/jolokia/*", "monitor") + put("/*", "user", "admin")

    assert open_routes(with_configure(tmp_path, puts)) == [ALL - {"jolokia"}, set(), {"jolokia"}]


def test_a_servlet_that_was_taken_out_is_not_served(tmp_path):
    mapping = "<servlet-mapping><url-pattern>/jolokia/*</url-pattern></servlet-mapping>"

    assert open_routes(with_descriptor(tmp_path, mapping))[0] == ALL - {"receive", "send"}


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ({"include": "127.0.0.0/8"}, ALL),
        ({"include": "10.0.0.0/8"}, set()),
        ({"include": "127.0.0.0/8", "exclude": "127.0.0.1"}, set()),
        ({"include": "127.0.0.1|/api/*"}, {"jolokia", "receive", "send"}),
        ({"exclude": "127.0.0.1|/api/*"}, {"pages", "xml", "metrics"}),
    ],
)
def test_only_the_addresses_that_jetty_admits_get_in(tmp_path, calls, expected):
    assert open_routes(with_jetty(tmp_path, address_filter(**calls)))[0] == expected


def test_no_other_spelling_of_a_request_gets_past_a_constraint(tmp_path):
    beans = REALM + PAGES + constraint("/api/jolokia/*,/admin/xml/*", "admin", method="GET")
    with Broker(config=with_jetty(tmp_path, beans)) as broker:
        vic = Web(broker.http_url, "vic:pw")

        for path in ("/api/jolokia", "/api/%6Aolokia/version", "/api/jolokia/../x.jsp?p=version"):
            assert vic.get(path).status == 403
        for path in ("//api/jolokia/", "/api/./jolokia/", "/api/jolokia;x", "/api%2Fjolokia"):
            assert vic.get(path).status in (403, 404)
        assert vic.request("HEAD", "/admin/xml/queues.jsp").status == 403
        assert vic.get("/api/v1/queues/named.action").status == 404


def test_jettys_headers_are_sent_but_loosen_none_of_ours(tmp_path):
    headers = {"Strict-Transport-Security": "max-age=9", "X-FRAME-OPTIONS": "SAMEORIGIN"}
    rules = "".join(
        bean(JETTY + "rewrite.handler.HeaderPatternRule", pattern="*", name=name, value=value)
        for name, value in headers.items()
    )
    with Broker(config=with_jetty(tmp_path, rules)) as broker:
        sent = Web(broker.http_url).get("/admin/queues.jsp").headers

    assert [sent.get_all(name) for name in headers] == [["max-age=9"], ["DENY"]]
