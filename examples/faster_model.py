"""Download a small language model, and measure its tokens a second with and without tiletune.

Needs PyTorch and transformers. Run it as: python faster_model.py [--dtype bfloat16] [--int8]
"""

import argparse
import copy
import time
from statistics import median

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tiletune.torch import accelerate

TOKENS, ROUNDS = 32, 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
parser.add_argument("--int8", action="store_true", help="also quantise the weights")
parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="tune first")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
before = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
after = copy.deepcopy(before)
print(accelerate(after, weight_dtype="int8" if options.int8 else None, time_limit_s=options.tune))

prompt = tokenizer("A matrix multiplication is fast when", return_tensors="pt")
settings = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
rates, texts = {"Before": [], "After": []}, {}
for _ in range(ROUNDS):
    for name, model in zip(rates, (before, after), strict=True):
        start = time.perf_counter()
        with torch.inference_mode():
            (ids,) = model.generate(**prompt, **settings, pad_token_id=tokenizer.eos_token_id)
        rates[name].append(TOKENS / (time.perf_counter() - start))
        texts[name] = tokenizer.decode(ids)

for name, text in texts.items():
    print(f"\n{name}: {median(rates[name]):.1f} tokens a second, measured\n{text!r}")
print(f"\nMeasured speed-up: {median(rates['After']) / median(rates['Before']):.2f}x")
