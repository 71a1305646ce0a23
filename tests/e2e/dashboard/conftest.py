from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from support.browser import INSTALL, chromium, find_chromium
from support.havoc import Process
from support.programs import free_port, missing

from rackfit.service import Client

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        missing(f"Chromium is not installed. {INSTALL}")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a tab of 1280 × 720. It must raise no error, and ask nothing of any other server."""
    faults = []
    with browser.new_context(has_touch=True, ignore_https_errors=True) as context:

        def visit(url):
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
            page.on("request", lambda request: request.url.startswith((url, "blob:")) or faults.append(request.url))
            page.goto(url)
            return page

        yield visit
    assert faults == []


@pytest.fixture
def served(write, visit):
    with ExitStack() as stack:

        def served(cluster, *flags):
            port = free_port()
            server = stack.enter_context(Process(write(cluster), "--http", port, "--planner", "off", *flags))
            return server, stack.enter_context(Client(server.address)), visit(f"http://127.0.0.1:{port}")

        yield served
