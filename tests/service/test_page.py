"""The server's pages, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, new_page
from tests.report import pages
from tests.report.pages import cells, names
from tests.service.servers import Server, matmul
from tiletune.repository.sqlite.store import Store
from tiletune.service import index
from tiletune.service.configuration import configure
from tiletune.tuner.settings import Settings

WRITE, READ = "write-93ab01", "read-5c11de"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, bench):
    with Server(tmp_path_factory.mktemp("page"), "--kernel", bench.kernel) as running:
        yield running


@pytest.fixture
def page(browser, server):
    with new_page(browser, server.url) as opened:
        yield opened


def misses(*workloads, device="ascend910b2"):
    return {"version": 2, "misses": [{"device": device, **one} for one in workloads]}


def test_every_example_of_the_api_works_as_shown(page, server):
    spec = server.get("openapi.json")
    for path, verbs in spec["paths"].items():
        for verb, operation in verbs.items():
            needed = (one for one in operation.get("parameters", ()) if one["required"])
            url = path.format(**{one["name"]: one["schema"]["examples"][0] for one in needed})
            body = None
            if "requestBody" in operation:
                schema = operation["requestBody"]["content"]["application/json"]["schema"]
                name = schema.get("$ref", "").rpartition("/")[2]
                body = spec["components"]["schemas"].get(name, schema)["examples"][0]
            answer = server.http.request(verb, url, json=body)
            assert answer.is_success and '"error":"' not in answer.text, (url, answer.text)

    page.goto(f"{server.url}/v1/docs")
    for button in (".opblock-summary-control", ".try-out__btn"):
        page.dispatch_event(f"#operations-jobs-submit_job {button}", "click")
    with page.expect_response(f"{server.url}/v1/jobs") as answer:
        page.dispatch_event(".execute", "click")
    assert answer.value.status == 202
    assert answer.value.request.post_data_json == {"workloads": [matmul(512, 4096, 4096)]}
    assert '"string"' not in json.dumps(server.get("export"))


@pytest.mark.parametrize("compute", ["string", "2.MatMul12_0_0.2"])
def test_a_placeholder_is_not_taken_for_a_key(server, compute):
    work = matmul(33, akg_key={"compute": compute, "shape": "string", "dtype": "string"})
    assert "Leave it out" in server.post("jobs", {"workloads": [work]}, 422)["error"]
    assert "Leave it out" in server.post("lookup", work, 422)["error"]


def test_records_are_filtered_sorted_and_paged_by_the_server(page, server):
    many = [
        {"device": "rig", "kernel": "theirs", "workload": {"n": n}, "size_fields": ["n"]}
        | {"config": {"tile": 2}, "evidence": "measured", "time_us": 1e4 + n}
        for n in range(1, 261)
    ]
    server.post("seed", pages.export(*many, *pages.filtered_records()["records"]))
    page.goto(server.url)
    page.click("nav >> text=Models")
    expect(page.locator("#model")).to_contain_text("tiny on ascend910b2")
    page.click("nav >> text=Records")
    pages.check_filters(page)
    page.fill(".filter", "theirs")
    expect(page.locator(".count")).to_have_text("260 records")
    page.click("[data-sort=time]")
    expect(names(page).first).to_have_text("theirs n=260")
    page.click("text=Next")
    expect(names(page).first).to_have_text("theirs n=210")

    page.fill(".filter", "m=123")
    expect(page.locator(".empty")).to_contain_text("No match")
    server.submit(matmul(123, 456, 789))
    expect(names(page)).to_have_text(["matmul m=123 k=456 n=789"])
    page.reload()
    expect(page.locator("#details #map")).to_be_visible()


def test_a_miss_is_shown_and_can_be_sent_for_tuning(page, server):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(server.url)
    for _ in range(2):
        server.post("misses", misses(matmul(5, 320)))
    server.post("misses", misses(matmul(6, 320), matmul(7, 320)))
    server.post("misses", misses({"kernel": "triton:add", "workload": {"k": 320}}, device="h100"))
    expect(page.locator("#notes")).to_contain_text("matmul m=5 k=320 n=256, 2 times")
    page.click("#notes a")
    page.fill("#misses .filter", "k=320")
    rows = page.locator("#misses tbody tr")
    expect(rows).to_have_count(4)
    assert cells(page, "#misses tbody tr")[0] == [
        "matmul m=5 k=320 n=256\nascend910b2",
        "2",
        "Tune",
    ]
    pages.assert_fits(page)
    page.get_by_label("Tune matmul m=5 ").press("Enter")
    expect(rows).to_have_count(3)
    page.click("text=Tune these 2")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("tiletune tune --misses")
    assert [server.post("lookup", matmul(m, 320))["match"] for m in (5, 6, 7)] == ["exact"] * 3
    page.click("#news a")
    expect(page.locator("#jobs tbody tr")).to_contain_text(["done"])


def test_jobs_can_be_followed_and_cancelled_and_their_errors_copied(page, server, bench):
    bench.hold(70, 2)
    job = server.submit(bench.work(70))
    queue = Store(server.db).jobs()
    for number in range(60):
        order = {"device": "rig", "workloads": [number]}
        queue.end(queue.submit(order, f"other n={number}", False).id, "failed", f"<b>{number}</b>")
    page.goto(f"{server.url}/#view=jobs")
    running = page.locator("#jobs tr", has_text="toy n=70")
    expect(running).to_contain_text("running")
    expect(page.locator("#jobs tbody tr")).to_have_count(50)
    page.context.grant_permissions(["clipboard-read"])
    page.locator("#jobs tr", has_text="other n=59").get_by_text("Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == "<b>59</b>"
    server.http.delete(f"/v1/jobs/{server.submit(matmul(70))}")
    expect(page.locator("#jobs tr", has_text="matmul m=70")).to_contain_text("cancelled")
    assert page.evaluate("String(getSelection())") == "<b>59</b>"

    running.get_by_text("Cancel").click()
    expect(page.locator("#news")).to_contain_text(f"Job {job} is cancelled")
    assert server.get(f"jobs/{job}")["state"] == "cancelled"
    page.fill(".filter", "failed n=0")
    expect(page.locator("#jobs code")).to_have_text(["<b>0</b>"])


def test_signing_in(browser, tmp_path):
    tokens = {"TILETUNE_TOKEN": WRITE, "TILETUNE_READ_TOKEN": READ}
    with Server(tmp_path, env=tokens) as server, new_page(browser, server.url) as page:

        def sign_in(token):
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.type(token)
            page.keyboard.press("Enter")

        for path in ("summary", "models", "records", "records/1", "misses", "jobs"):
            server.get(f"page/{path}", 401)
        server.http.headers["Authorization"] = f"Bearer {READ}"
        server.post("misses", misses(matmul(8)))
        asked = []
        page.on("request", lambda sent: asked.append(sent.url))
        assert page.goto(f"{server.url}/#view=misses").status == 401
        expect(page.locator("#sign-in")).to_contain_text("This server needs a token")
        sign_in("wrong")
        expect(page.locator("#refused")).to_contain_text("does not accept")
        sign_in(READ)
        page.click("#misses button:text-is('Tune')")
        expect(page.locator("#news")).to_contain_text("may only read")
        page.click("#sign-out")
        sign_in(WRITE)
        page.wait_for_selector("#misses tbody tr")
        page.reload()
        page.click("#misses button:text-is('Tune')")
        expect(page.locator("#misses")).to_contain_text("No miss is logged")

        server.process.terminate()
        expect(page.locator("#trouble")).to_contain_text("does not answer")
        server.process.wait()
        log = server.log
        tokens["TILETUNE_TOKEN"] = "another"
        server.start(server.port)
        expect(page.locator("#refused")).to_contain_text("does not accept")
        expect(page.locator("#trouble")).to_be_hidden()
    assert not any(token in text for token in (WRITE, READ) for text in (*asked, log))


def test_bad_requests_of_the_page_are_refused(server):
    for query in ({"sort": "x"}, {"offset": -1}, {"limit": 201}, {"filter": "x" * 2001}):
        server.get("page/records", 422, **query)
    server.get("page/records/none", 404)
    assert "any more" in server.post("page/jobs", {"misses": ["none"]}, 422)["error"]


def test_long_work_is_done_in_turns_and_follows_changes(run, tmp_path, monkeypatch):
    run("tune", "matmul", "m=1,2,3", "k=64", "n=64")
    path = tmp_path / "tiletune.db"
    known = index.Index(configure(path, (), {}, Settings(), None), Store(path))
    monkeypatch.setattr(index, "_TURN_S", -1)

    def pinned():
        for turn in range(9):
            try:
                return turn, known.records(index.Asked(["pinned"], 0, 9), "time", True)["total"]
            except index.Unfinished:
                pass
        return None

    assert pinned() == (3, 0)
    run("pin", "matmul", "m=2", "k=64", "n=64")
    assert pinned() == (1, 1)
