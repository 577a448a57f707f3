"""Measured: tuning Llama 3.1 8B at 16 token counts, and a report of a thousand records.

usage: python benchmarks/whole_model.py
"""

import json
import time

from commands import scratch, tiletune

from tests.browser import open_page

# The published sizes of Llama 3.1 8B.
LLAMA = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "hidden_act": "silu",
    "torch_dtype": "bfloat16",
}
TOKENS = "1,2,4,8,16,32,48,64,96,128,256,512,1024,2048,4096,8192"

with scratch() as folder:
    (folder / "config.json").write_text(json.dumps(LLAMA))
    job = tiletune(folder, "tune", "config.json", "--tokens", TOKENS)
    print(job.output[job.output.index("Time per step") :])
    print(f"Measured: the job took {job.seconds:.1f} s")

    tiletune(folder, "tune", "config.json", "--tokens", ",".join(map(str, range(130, 1810, 20))))
    records = len(json.loads(tiletune(folder, "list", "--json").output))
    report = tiletune(folder, "report")
    page_mb = (folder / "report.html").stat().st_size / 1e6
    print(f"Measured: a report of {records} records took {report.seconds:.1f} s, {page_mb:.1f} MB")
    with open_page((folder / "report.html").as_uri()) as page:
        load_ms = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventEnd")
        start = time.perf_counter()
        page.click("th >> text=Gain")
        page.click("#records tbody tr")
        click_s = time.perf_counter() - start
    print(f"It opens in {load_ms / 1e3:.1f} s; sorting it and choosing a row take {click_s:.1f} s")
