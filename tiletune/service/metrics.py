"""The figures at /metrics."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client import generate_latest as exposition
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune.repository.sqlite.store import Store

_BUCKETS_S = (0.001, 0.005, 0.02, 0.05, 0.25, 1, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram(
            "tiletune_request_seconds",
            "Time to answer a request.",
            ["route", "status"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        lookups = Counter(
            "tiletune_lookups", "Lookups, by their match.", ["match"], registry=registry
        )
        matches = ("exact", "neighbour", "default", "error")
        self.lookups = {match: lookups.labels(match) for match in matches}
        found = Counter(
            "tiletune_client_lookups",
            "Lookups of tiletune's own clients, by whether a record or seeded entry was there.",
            ["found"],
            registry=registry,
        )
        self.client_lookups = {True: found.labels("true"), False: found.labels("false")}
        self._jobs = Gauge("tiletune_jobs", "Jobs, by their state.", ["state"], registry=registry)
        self._records = Gauge("tiletune_records", "Stored records.", registry=registry)
        self._misses = Gauge("tiletune_misses", "Workloads in the miss log.", registry=registry)

    def text(self, store: Store) -> bytes:
        for state, count in store.jobs().counts().items():
            self._jobs.labels(state).set(count)
        self._records.set(store.count("records"))
        self._misses.set(store.count("misses"))
        return exposition(self._registry)


class Timed:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._requests = app, metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern and never the path, or anyone could add labels without end.
                route = getattr(scope.get("route"), "path", "none")
                seconds = time.perf_counter() - started
                self._requests.labels(route, message["status"]).observe(seconds)
            await send(message)

        await self._app(scope, receive, send_timed)
