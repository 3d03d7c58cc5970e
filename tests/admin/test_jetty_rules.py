"""A request that Jetty's files refuse is refused here."""

import pytest

import mantou
from mantou.testing import Broker
from tests.admin.test_sessions import sign_in, with_cookie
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


def test_a_refusal_names_what_the_user_lacks(tmp_path):
    with Broker(config=with_jetty(tmp_path, REALM + PAGES + application("admin"))) as broker:
        vic, mona = (Web(broker.http_url, f"{user}:pw") for user in ("vic", "mona"))

        for path in ("/admin/queues.jsp", "/api/v1/queues", "/metrics"):
            reply = mona.get(path)
            assert reply.status == 403 and "needs a role admin or user" in reply.text
        assert Web(broker.http_url, "mona:wrong").get("/").status == 401
        for method, path in ("DELETE", ""), ("POST", "/seek"):
            reply = vic.request(method, f"/api/v1/subscriptions/crm/messages{path}")
            assert reply.status == 403 and "takes the admin role" in reply.text
        assert "is turned off" in vic.request("POST", "/api/v1/queues/q/messages").text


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
        ({"exclude": "127.0.0.1|*.action"}, ALL - {"v1-send"}),
        ({"exclude": "127.0.0.1|/admin/purgeDestination.action"}, ALL - {"v1-send"}),
        ({"exclude": "127.0.0.1|/admin/browse.jsp"}, ALL - {"v1", "v1-send", "metrics"}),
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


def test_a_path_that_may_only_read_runs_no_operation(tmp_path):
    beans = constraint("/api/jolokia/*", "") + constraint("/api/jolokia/read/*", "admin")
    queue = "org.apache.activemq:type=Broker,brokerName=localhost,destinationType=Queue"
    purge = f"exec/{queue},destinationName=q/purge"
    with Broker(config=with_jetty(tmp_path, REALM + PAGES + beans)) as broker:
        olga = Web(broker.http_url, "olga:pw")
        olga.send("/queues/q", "kept")

        for path in (f"/api/jolokia/read/x?p={purge}", f"/api/%6Aolokia/read/x/jolokia/{purge}"):
            assert olga.get(path).json["request"]["type"] == "read"
        assert olga.bodies("/queues/q") == ["kept"]


def test_a_constraint_on_one_path_of_the_api_holds_though_it_has_a_dot(tmp_path):
    beans = REALM + PAGES + constraint("/api/v1/queues/a.b/purge", "")
    with Broker(config=with_jetty(tmp_path, beans)) as broker:
        olga = Web(broker.http_url, "olga:pw")
        olga.send("/queues/a.b", "kept")

        assert olga.refusal("POST", "/queues/a.b/purge")[0] == 403


CLOSED = "/admin/purgeDestination.action", "/admin/deleteSubscriber.action"


@pytest.mark.parametrize(
    "beans",
    [constraint(",".join(CLOSED), ""), address_filter(exclude=",".join(f"|{p}" for p in CLOSED))],
    ids=["constraint", "filter"],
)
def test_an_action_that_is_closed_is_not_done_by_way_of_another(tmp_path, beans):
    with Broker(config=with_jetty(tmp_path, REALM + PAGES + beans)) as broker:
        with mantou.connect(broker.url, client_id="crm") as connection:
            connection.topic("t").subscribe(durable="sync")
            connection.queue("q").send("kept")
        olga = Web(broker.http_url, "olga:pw")
        queue = {"JMSDestination": "q", "JMSDestinationType": "queue"}

        for action in ("deleteMessage", "deleteJob", "moveMessage"):
            assert olga.submit(action, **queue).status == 403
        for action in ("skipSubscriber", "rewindSubscriber"):
            assert olga.submit(action, clientId="crm", subscriberName="sync").status == 403
        assert olga.submit("pauseDestination", **queue).status < 400
        assert olga.bodies("/queues/q") == ["kept"]


def test_a_session_is_held_to_the_same_rules_as_a_password(tmp_path):
    beans = REALM + PAGES + constraint(CLOSED[0], "") + constraint("/admin/topics.jsp", "admin")
    with Broker(config=with_jetty(tmp_path, beans)) as broker:
        web = Web(broker.http_url)
        with mantou.connect(broker.url) as connection:
            connection.queue("q").send("kept")
        olga, vic = (
            with_cookie(sign_in(web, name=name, password="pw")) for name in ("olga", "vic")
        )

        assert [web.get("/admin/topics.jsp", each).status for each in (olga, vic)] == [200, 403]
        assert web.post_form(CLOSED[0], {"JMSDestination": "q"}, olga).status == 403
        pages = [web.get("/admin/browse.jsp?JMSDestination=q", each).text for each in (olga, vic)]
        assert [("Pause</a>" in page, "Purge</a>" in page) for page in pages] == [
            (True, False),
            (False, False),
        ]


def test_an_address_that_is_kept_from_the_console_cannot_sign_in(tmp_path):
    beans = REALM + PAGES + address_filter(exclude="|/admin/*")
    with Broker(config=with_jetty(tmp_path, beans)) as broker:
        reply = sign_in(Web(broker.http_url), name="olga", password="pw")

    assert (reply.status, "Set-Cookie" in reply.headers) == (403, False)


def test_jettys_headers_are_sent_but_loosen_none_of_ours(tmp_path):
    headers = {"Strict-Transport-Security": "max-age=9", "X-FRAME-OPTIONS": "SAMEORIGIN"}
    rules = "".join(
        bean(JETTY + "rewrite.handler.HeaderPatternRule", pattern="*", name=name, value=value)
        for name, value in headers.items()
    )
    with Broker(config=with_jetty(tmp_path, rules)) as broker:
        sent = Web(broker.http_url).get("/admin/queues.jsp").headers

    assert [sent.get_all(name) for name in headers] == [["max-age=9"], ["DENY"]]
