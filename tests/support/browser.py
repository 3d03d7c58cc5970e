"""A real Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.requirements import require

expect.set_options(timeout=60_000)


@contextmanager
def chromium_page(base_url):
    """For one test only: Playwright keeps an event loop running, and other tests need their own."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=base_url)
        page.set_default_timeout(60_000)
        yield page
        browser.close()
