"""What the tests of the report and of the server's page share."""

from playwright.sync_api import expect

# Over matmuls at these sizes: k=96 in float16 for layer `qkv`, and k=80 in bfloat16 for none.
SIZES = (1, 16, 160)
FILTERS = {
    "m=16": [(16, 80), (16, 96)],
    "m=1,16 k=96": [(1, 96), (16, 96)],
    "M=2..200 DTYPE=bf16": [(16, 80), (160, 80)],
    "m=1..160:15 bf16": [(1, 80), (16, 80), (160, 80)],
    "m=17.. fp16": [(160, 96)],
    "qk m=1": [(1, 96)],
    "layer='qkv' tokens=160 910b2": [(160, 96)],
    "trans_b m=1": [(1, 80)],
    "m=1 trans_b=false predicted": [(1, 96)],
    "m=2": [],
    "kv": [],
    "m=1 (.*": [],
    "m=1 constructor": [],
}


def filtered_records():
    def record(m, fields, uses):
        return {
            **{"device": "ascend910b2", "kernel": "matmul", "evidence": "predicted"},
            "workload": {"m": m, "n": 48, **fields},
            "config": {"m0": 16, "k0": 64, "n0": 32, "swizzlCount": 1, "swizzlDirect": 0},
            **{"time_us": 1.0 * m + fields["k"], "default_time_us": 300.0, "uses": uses},
        }

    use = {"model": "tiny", "layer": "qkv", "per_step": 1}
    return export(
        *(record(m, {"k": 96}, [use | {"tokens": m}]) for m in SIZES),
        *(record(m, {"k": 80, "dtype": "bf16", "trans_b": True}, []) for m in SIZES),
    )


def export(*records):
    return {"format": "tiletune", "version": 2, "records": records}


def check_filters(page):
    for typed, found in FILTERS.items():
        page.fill(".filter", f"n=48 {typed}")
        if found:
            by_gain = sorted(found, key=sum)
            expect(names(page)).to_contain_text([f"m={m} k={k} " for m, k in by_gain])
            expect(names(page)).to_have_count(len(found))
        else:
            expect(page.locator(".empty")).to_contain_text(f"No match for n=48 {typed}")


def names(page):
    return page.locator("#records a.row")


def cells(page, rows):
    """The text of each row's cells."""
    return page.eval_on_selector_all(
        rows, "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    )


def assert_fits(page):
    """Nothing is off screen, and no number takes two lines."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    boxes = page.eval_on_selector_all(
        "td.number",
        """cells => cells.filter(cell => cell.offsetParent && cell.firstChild?.data).map(cell => {
            const range = new Range();
            range.selectNode(cell.firstChild);
            return [range.getClientRects().length, range.getBoundingClientRect().right];
        })""",
    )
    assert boxes and all(n == 1 and right <= page.viewport_size["width"] for n, right in boxes)
