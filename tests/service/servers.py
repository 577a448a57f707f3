"""A real `tiletune serve`, on a free port of 127.0.0.1."""

import os
import re
import subprocess
import sys

import httpx

from tests.waiting import until


def matmul(m, k=256, n=256, **more):
    return {"kernel": "matmul", "workload": {"m": m, "k": k, "n": n}, **more}


class Server:
    def __init__(self, folder, *options, env=None):
        self.folder, self.db, self._log = folder, folder / "served.db", folder / "server.log"
        self._options, self._env = options, env or {}
        self.start(0)

    def start(self, port):
        command = [sys.executable, "-m", "tiletune", "serve", "--db", self.db, "--port", port]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, [*command, *self._options])),
                cwd=self.folder,
                env=os.environ | self._env,
                stdout=log,
                stderr=log,
            )
        until(lambda: "Serving" in self.log or self.process.poll() is not None)
        found = re.search(r"http://127\.0\.0\.1:(\d+)", self.log)
        assert found, self.log
        self.url, self.port = found[0], int(found[1])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)

    @property
    def log(self):
        return self._log.read_text()

    def post(self, path, body, status=200):
        response = self.http.post(f"/v1/{path}", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def get(self, path, status=200, **query):
        response = self.http.get(f"/v1/{path}", params=query)
        assert response.status_code == status, response.text
        return response.json()

    def submit(self, *workloads, **settings):
        return self.post("jobs", {"workloads": workloads, **settings}, 202)["id"]

    def ended(self, job):
        until(lambda: self.get(f"jobs/{job}", wait_s=1)["ended_at"])
        return self.get(f"jobs/{job}")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        self.process.terminate()
        status = self.process.wait(30)
        assert "Traceback" not in self.log, self.log
        assert status == 0
