"""Lookups through `tiletune serve`, measured: singly, in batches, and while a job runs.

usage: python benchmarks/service.py [RECORDS]

The load comes from this process, over loopback. Each connection sends its next request when the
last is answered. "New" rows ask for no workload twice, so the server's cache cannot help them.
"""

import json
import random
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from commands import tiletune
from lookup import fill

from tiletune.repository.http.client import Client

CONNECTIONS = 8
BATCH = 500


def item(m, k, n):
    return {"kernel": "matmul", "workload": {"m": m, "k": k, "n": n}}


def request(path, body):
    data = json.dumps(body).encode()
    head = f"POST /v1/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def singles(sizes):
    return [request("lookup", item(*one)) for one in sizes]


def batches(sizes):
    parts = (sizes[start : start + BATCH] for start in range(0, len(sizes), BATCH))
    return [request("lookups", {"lookups": [item(*one) for one in part]}) for part in parts]


def load(port, requests, connections):
    """Each request's seconds, and how many answers were exact."""
    waiting, seconds, exact = requests[::-1], [], 0
    with selectors.DefaultSelector() as selector:
        for _ in range(min(connections, len(waiting))):
            link = socket.create_connection(("127.0.0.1", port))
            selector.register(link, selectors.EVENT_READ, [time.perf_counter(), bytearray()])
            link.sendall(waiting.pop())
        while selector.get_map():
            for key, _ in selector.select():
                sent_at, answer = key.data
                answer += key.fileobj.recv(2**20)
                head = re.match(rb"HTTP/1.1 (\d+).*?content-length: (\d+).*?\r\n\r\n", answer, re.S)
                if head is None or len(answer) < head.end() + int(head[2]):
                    continue
                assert head[1] == b"200", answer
                seconds.append(time.perf_counter() - sent_at)
                exact += answer.count(b'"match":"exact"')
                if waiting:
                    key.data[:] = time.perf_counter(), bytearray()
                    key.fileobj.sendall(waiting.pop())
                else:
                    selector.unregister(key.fileobj).fileobj.close()
    return seconds, exact


def server_cpu_s(port):
    link = HTTPConnection("127.0.0.1", port)
    link.request("GET", "/metrics")
    found = re.search(rb"\nprocess_cpu_seconds_total (\S+)", link.getresponse().read())
    link.close()
    return float(found[1]) if found else np.nan


def row(port, name, sizes, encode, stored=True):
    requests, cpu_s = encode(sizes), server_cpu_s(port)
    started = time.perf_counter()
    seconds, exact = load(port, requests, CONNECTIONS if encode is singles else 2)
    rate = len(sizes) / (time.perf_counter() - started)
    assert exact == len(sizes) * stored
    cpu_us = (server_cpu_s(port) - cpu_s) / len(sizes) * 1e6
    median_ms, p99_ms = np.percentile(seconds, [50, 99]) * 1e3
    print(f"| {name} | {rate:,.0f} | {median_ms:.1f} | {p99_ms:.1f} | {cpu_us:.0f} |", flush=True)


def start_job(client):
    """On the cost model, where results are committed as fast as they come."""
    work = [item(m, 3000, 5000) for m in range(1, 10_001)]
    job = client.call("POST", "jobs", {"workloads": work})["id"]
    while not client.call("GET", f"jobs/{job}", wait_s=0.1)["done"]:
        pass
    return job


def measure(port, sizes):
    tenth = len(sizes) // 10
    first, rest = sizes[: 2 * tenth], sizes[2 * tenth :]
    print("| Measured | Lookups/s | Median, ms | p99, ms | Server CPU a lookup, µs |")
    print("|---|--:|--:|--:|--:|")
    row(port, "Single, new", first, singles)
    row(port, f"Batches of {BATCH}, new", rest, batches)
    row(port, "Single, asked before", first, singles)
    row(port, f"Batches of {BATCH}, asked before", sizes, batches)
    untuned = [(m + 1, k, n) for m, k, n in first[: tenth // 5]]
    row(port, "Single, new and untuned", untuned, singles, stored=False)
    client = Client(f"http://127.0.0.1:{port}")
    job = start_job(client)
    row(port, "Single, while a job runs", first, singles)
    status = client.call("GET", f"jobs/{job}")
    assert status["state"] == "running", status["state"]
    print(f"\nThe job had stored {status['done']:,} workloads by then.")


def fall_back(folder, port, state):
    words = ("build", "matmul", "m=512", "k=4096", "n=4096", "--db", f"http://127.0.0.1:{port}")
    runs = [tiletune(folder, *words) for _ in range(5)]
    assert all(json.loads(run.output)["match"] == "default" for run in runs)
    print(
        f"A build against a server that {state}: {max(run.seconds for run in runs):.2f} s at worst"
    )


def measure_fallback(folder):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        fall_back(folder, held.getsockname()[1], "is down")
        held.listen()  # and never accepts
        fall_back(folder, held.getsockname()[1], "hangs")


def main(folder, count):
    sizes = fill(folder / "tiletune.db", count)
    random.Random(0).shuffle(sizes)
    command = [sys.executable, "-m", "tiletune", "serve", "--port", "0", "--db", "tiletune.db"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            measure(int(server.stderr.readline().rpartition(":")[2]), sizes)
        finally:
            server.terminate()
    measure_fallback(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
