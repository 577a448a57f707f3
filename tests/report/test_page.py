import pytest

import tiletune
from tests.browser import open_page
from tests.samples import OWN_KERNEL, write

HOSTILE = "</script><img src=x onerror=alert(1)><b>"
KERNEL = OWN_KERNEL.replace("[fields]", '[fields]\nnote = { type = "string" }').replace(
    "[parameters]", f'[parameters]\norder = {{ values = ["a", "{HOSTILE}"] }}'
)


def test_the_report_in_a_browser(run, tmp_path):
    pytest.importorskip("plotly")
    tuned = run("tune", "matmul", "m=16,160,2048", "k=1024", "n=1024", "--json").rows
    small = tiletune.workload("matmul", m=64, k=64, n=64)
    tiletune.tune(small, trials=12, measure=lambda config: 5 + 64 / config["m0"])
    toy = tiletune.workload(write(tmp_path / "toy.toml", KERNEL), n=8, note=HOSTILE)
    tiletune.tune(toy, "cpu", measure=lambda config: config["tile"])
    run("report", "-o", "report.html")

    with open_page((tmp_path / "report.html").as_uri()) as page:

        def shown():
            return [one.get_attribute("id") for one in page.locator("figure:visible").all()]

        def plotted(figure, trace, field):
            return page.eval_on_selector(f"#{figure} > div", f"plot => plot.data[{trace}].{field}")

        assert "m=2048" in page.inner_text("#chosen")
        assert shown() == ["roofline", "map", "pipes"]
        best = [plotted("map", 2, axis) for axis in "yx"]
        assert best == [[str(tuned[2]["config"][name])] for name in ("m0", "n0")]
        rate = 2 * 2048 * 1024 * 1024 / tuned[2]["time_us"] / 1e6
        assert plotted("roofline", 3, "y") == [pytest.approx(rate, rel=1e-3)]

        page.click("text=Time, µs")
        times = list(map(float, page.locator("#records td:nth-child(4)").all_inner_texts()))
        assert times == sorted(times) and len(times) == 5

        page.fill("#filter", "m=16")
        assert page.locator("#records tbody tr:visible").count() == 1
        page.fill("#filter", "matmul measured")
        assert shown() == ["roofline", "map", "pipes", "progress", "agreement"]
        assert len(plotted("progress", 0, "y")) == 12

        page.fill("#filter", "toy")
        assert shown() == ["map", "progress"] and HOSTILE in page.inner_text("#chosen")
        assert page.locator("img, b").count() == 0
