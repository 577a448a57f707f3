"""Measured: tuning DeepSeek-V3 at 16 decode and 4 prefill sizes, and a report of 1,000 records.

usage: python benchmarks/whole_model.py
"""

import json
import time

from commands import scratch, tiletune

from tests.browser import open_page

# The published sizes of Llama 3.1 8B.
LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "hidden_act": "silu",
    "torch_dtype": "bfloat16",
}
# And those of DeepSeek-V3.
DEEPSEEK = {
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "intermediate_size": 18432,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 3,
    "n_routed_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "n_shared_experts": 1,
    "vocab_size": 129280,
    "torch_dtype": "bfloat16",
}
STEPS = "--tokens 1,2,4,8,12,16,24,32..256:28 --prefill 512,1024,2048,4096"
ROUNDS = 3

for options in ("", "--tp 8", "--tp 8 --ep 8 --dtype int8"):
    jobs = []
    for _ in range(ROUNDS):
        with scratch() as folder:
            (folder / "config.json").write_text(json.dumps(DEEPSEEK))
            jobs.append(tiletune(folder, "tune", "config.json", *f"{STEPS} {options}".split()))
    best, lines = min(jobs), jobs[0].output.splitlines()
    print(f"{lines[0]}; {lines[-1]}")
    print(f"Measured with '{options}': {best.seconds:.1f} s, {best.cpu_seconds:.1f} s of CPU")

with scratch() as folder:
    (folder / "config.json").write_text(json.dumps(LLAMA))
    tiletune(folder, "tune", "config.json", "--tokens", "10..2000:20")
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
