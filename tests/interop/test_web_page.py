"""The example page, with stomp.js in a real Chromium."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

import mantou
from tests.support.browser import chromium_page
from tests.support.cache import ROOT
from tests.support.node import node_modules

EXAMPLE = ROOT / "examples/web"

pytestmark = pytest.mark.usefixtures("mantou_only")


@pytest.fixture
def site_port(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(EXAMPLE, site, ignore=shutil.ignore_patterns("node_modules"))
    (site / "node_modules").symlink_to(node_modules(EXAMPLE))
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port
        server.shutdown()


def test_the_page_resumes_its_subscription_and_another_origin_is_refused(serve, site_port):
    origin = f"http://127.0.0.1:{site_port}"
    broker = serve("--http-port", "off", mqtt=True, env={"MANTOU_WS_ALLOWED_ORIGINS": origin})
    path, missed = f"/?port={broker.ws_port}", ["<b>two</b>", "馒头 🥟" * 20_000]

    def publish(*bodies):
        with mantou.connect(f"tcp://127.0.0.1:{broker.openwire_port}") as connection:
            connection.topic("news").send_many(bodies)

    with chromium_page(origin) as page:
        status, news = page.get_by_role("status"), page.locator("li.acknowledged")
        page.goto(path)
        expect(status).to_have_text("Subscribed.")
        publish("one")
        expect(news).to_have_text(["one"])

        page.goto(f"http://localhost:{site_port}{path}")
        expect(status).to_contain_text("Not connected.")
        publish(*missed)
        page.goto(path)
        expect(news).to_have_text(missed)

        page.reload()
        publish("four")
        expect(news).to_have_text(["four"])

    broker.stop()
    assert f"origin 'http://localhost:{site_port}' may not connect" in broker.log
