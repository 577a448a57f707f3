"""Headless Chromium, for the tests of our pages."""

import shutil
from contextlib import contextmanager

import pytest

# No name resolves, so the browser itself can reach nothing but this machine.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 60_000


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def new_page(browser, url, width=1280):
    """Fails if the page raises an error, breaks its policy, or asks for anything outside `url`."""
    faults = []
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda sent: sent.url.startswith((url, "data:")) or faults.append(sent.url))
    page.on("console", lambda line: _is_fault(line) and faults.append(line.text))
    try:
        yield page
    finally:
        page.close()
    assert faults == []


def _is_fault(line):
    """A server may refuse, or be down."""
    return line.type == "error" and not line.text.startswith("Failed to load resource")
