"""The console of a test's site, in the Chromium that is on PATH.

Tests both import this and load it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import os
import shutil
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from runyard_web.console import create_console
from support.stores import skip_outside_ci
from support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        skip_outside_ci("The console's tests need chromium on PATH.")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        options = {"executable_path": program, "chromium_sandbox": not as_root}
        with playwright.chromium.launch(**options, args=["--disable-gpu"]) as browser:
            yield browser


@contextmanager
def serving(app):
    """Yields its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


class Console:
    """One tab. It notes script errors, breaches of the content security policy, and crashes."""

    def __init__(self, page, url):
        self.page, self.url, self.yard = page, url, None
        self.faults = []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", self.faults.append)
        page.on("console", lambda it: "Security Policy" in it.text and self.faults.append(it.text))
        page.on("response", lambda it: it.status == 500 and self.faults.append(it.url))

    def sign_in(self, user, path="/"):
        session = self.yard.access.open_session(self.yard.access.create_token(user))
        cookie = {"name": "runyard_session", "value": session, "url": self.url}
        self.page.context.add_cookies([cookie])
        return self.open(path)

    def open(self, path):
        return self.page.goto(self.url + path)

    def __call__(self, selector):
        return self.page.locator(selector)

    def refresh(self):
        """As the page does every two seconds."""
        self("h1").evaluate("it => it.setAttribute('data-old', '')")
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        expect(self("h1[data-old]")).to_have_count(0)

    def menu(self, row):
        self(f"{row} .dots").click()
        return self(":popover-open")

    def offered(self, row):
        """The labels in a row's menu."""
        return self(f"{row} .menu :is(button, a)").all_text_contents()

    def press(self, label, within="main", confirm=None, says=None):
        """`confirm` is part of the question that it must ask."""
        within = self(within) if isinstance(within, str) else within
        self("#notices").evaluate("it => it.replaceChildren()")
        within.get_by_role("button", name=label, exact=True).click()
        if confirm:
            expect(self("#question")).to_contain_text(confirm)
            self("#confirm [value=yes]").click()
        if says:
            expect(self("#notices")).to_contain_text(says)
            # The update that an action sets off has begun by now.
            expect(self("main.htmx-request")).to_have_count(0)

    def fill(self, within="main", **fields):
        for name, value in fields.items():
            field = self(f'{within} :is([name="{name}"], [name="input.{name}"]):visible')
            if field.evaluate("it => it.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)

    def shows(self, text, within="main"):
        expect(self(within)).to_contain_text(text)

    def arrives(self, pattern):
        """Waits for a page, and returns the last part of its path."""
        self.page.wait_for_url(pattern)
        return self.page.url.rpartition("/")[2]


# Playwright holds the thread's event loop, which other modules' tests need.
@pytest.fixture(scope="module")
def tab():
    """One address for a module, so that the browser loads the assets once."""
    app = create_console(None)
    with serving(app) as url, chromium() as browser:
        yield app, Console(browser.new_page(timezone_id="Asia/Tokyo"), url)


@pytest.fixture
def console(tab, yard):
    """With the admin root, and ana, who has the flow simulate, the job work and the group g."""
    yard.groups.create("g")
    yard.access.create_user("root", ["environment-admin"])
    yard.access.create_user("ana")
    yard.access.share_group("g", "ana")
    for name in ("simulate", "work"):
        yard.access.share_flow(name, "ana")
    app, console = tab
    app.state.yard = console.yard = yard
    console.faults.clear()
    yield console
    console.open("/static/icon.svg")  # A page that does not go on updating.
    console.page.context.clear_cookies()
    assert not console.faults, console.faults


everyone = pytest.mark.parametrize("user", ["root", "ana"])
