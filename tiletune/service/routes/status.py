"""What monitoring asks for."""

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from tiletune.service.state import Service
from tiletune.version import __version__


def add_routes(app: FastAPI, service: Service) -> None:
    store = service.store

    @app.get("/healthz", tags=["status"])
    async def check_health() -> dict[str, str]:
        """Fails if the repository cannot be read. It needs no token."""
        await service.read(store.require)
        return {"status": "ok", "version": __version__}

    @app.get("/metrics", tags=["status"], response_class=PlainTextResponse)
    async def read_metrics() -> Response:
        """In Prometheus's text format."""
        text = await service.read(lambda: service.metrics.text(store))
        return Response(text, media_type=CONTENT_TYPE_LATEST)
