"""The page at /, and what it asks for. These routes change with it, so the spec leaves them out."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Response
from fastapi.responses import HTMLResponse

from tiletune import bounds
from tiletune.report.page.document import document, policy
from tiletune.report.page.filter import words_of
from tiletune.service import index, misses, models
from tiletune.service.routes import json_response
from tiletune.service.state import Service


def page_response(status: int = 200) -> Response:
    """It holds nothing of the repository, so whoever has yet to sign in may have it."""
    headers = {"Content-Security-Policy": f"{policy()}; frame-ancestors 'none'"}
    return HTMLResponse(document(), status, headers)


async def _asked(
    typed: Annotated[str, Query(alias="filter", max_length=2000)] = "",
    offset: Annotated[int, Query(ge=0, le=bounds.SIZE)] = 0,
    limit: Annotated[int, Query(ge=1, le=models.PAGE_ROWS)] = 50,
) -> index.Asked:
    return index.Asked(words_of(typed), offset, limit)


Asked = Annotated[index.Asked, Depends(_asked)]


def add_routes(app: FastAPI, service: Service) -> None:
    configuration, store = service.configuration, service.store
    known, thread = index.Index(configuration, store), ThreadPoolExecutor(1)
    router = APIRouter(prefix="/v1/page", include_in_schema=False)

    async def answer(step: Callable[[], object]) -> Response:
        try:
            found = await asyncio.wrap_future(thread.submit(step))
        except index.Unfinished as unfinished:
            return json_response({"done": unfinished.args[0]}, 202)
        if found is None:
            raise HTTPException(404, "there is no such record")
        return json_response(found)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return page_response()

    @router.get("/summary")
    async def summarise() -> Response:
        return await answer(known.summary)

    @router.get("/models")
    async def list_models() -> Response:
        return await answer(known.models)

    @router.get("/records")
    async def list_records(
        asked: Asked, sort: index.Sort = "workload", descending: bool = False
    ) -> Response:
        return await answer(partial(known.records, asked, sort, descending))

    @router.get("/records/{record}")
    async def open_record(record: str) -> Response:
        return await answer(partial(known.record, record))

    @router.get("/misses")
    async def list_misses(asked: Asked) -> Response:
        return await answer(partial(known.misses, asked))

    @router.get("/jobs")
    async def list_jobs(asked: Asked) -> Response:
        return json_response(await service.read(lambda: index.jobs(store, asked)))

    @router.post("/jobs")
    async def tune_misses(body: models.MissIds) -> Response:
        found = await asyncio.wrap_future(thread.submit(known.named_misses, body.misses))
        orders = await service.read(lambda: misses.orders_for(configuration, store, found))
        jobs = await service.write(lambda: [store.jobs().submit(*one).id for one in orders])
        service.wake_workers()
        return json_response({"jobs": jobs})

    app.include_router(router)
