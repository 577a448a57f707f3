"""The pages, in a real browser."""

import shutil
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.servers import matmul
from tiletune.service.routes import status

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# No name resolves, so the browser itself can reach nothing but the server.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[OFFLINE])


@pytest.fixture
def page(browser, server):
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)

    def screen(route):
        if route.request.url.startswith(server.url):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    page.route("**", screen)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    yield page
    page.close()
    assert faults == []


def test_the_report_shows_a_job_as_it_runs(page, server, bench):
    server.ended(server.submit(matmul(123, 456, 789)))
    page.goto(server.url)
    expect(page.locator("td", has_text="m=123 k=456 n=789")).to_have_count(2)  # job and record
    held = bench.hold(70, 2)
    job = server.submit(bench.work(70))
    row = page.locator("#jobs tr", has_text="toy n=70")
    expect(row).to_contain_text(f"{job}running0/1")
    expect(row).to_contain_text("trial 1/7, best 1000.0 us measured")
    held.unlink()
    expect(row).to_contain_text("done1/1")
    expect(page.get_by_text("A job has ended")).to_be_visible()


def test_the_openapi_page_loads_from_the_server_alone(page, server):
    page.goto(f"{server.url}/v1/docs")
    expect(page.get_by_text("Look Up Many")).to_be_visible()


def test_without_the_report_extra_the_jobs_are_still_shown(monkeypatch):
    monkeypatch.setitem(sys.modules, "tiletune.report.page", None)
    text = status._page(None)
    assert 'id="jobs"' in text
    assert "needs the report extra" in text
