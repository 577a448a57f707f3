"""The page at /, and what monitoring asks for."""

import html
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from tiletune.errors import missing_extra
from tiletune.service.state import Service
from tiletune.version import __version__

_JOBS_HTML = Path(__file__).with_name("jobs.html")
_RECORDS_SHOWN = 200  # the charts of each take some milliseconds, at every request
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; connect-src 'self'; img-src data: blob:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'"
}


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

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        page = await service.read_much(lambda: _page(service))
        return HTMLResponse(page.encode(errors="backslashreplace"), headers=_PAGE_HEADERS)


def _page(service: Service) -> str:
    jobs = _JOBS_HTML.read_text(encoding="utf-8")
    try:
        from tiletune.report.page import render
    except ImportError:
        note = html.escape(str(missing_extra("The report of records", "report")))
        return f'<!doctype html><html lang="en"><title>tiletune</title>{jobs}<p>{note}</p></html>'
    return render(service.contents(), service.configuration.spaces(), jobs, _RECORDS_SHOWN)
