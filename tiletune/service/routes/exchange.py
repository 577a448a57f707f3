"""Seeding and exporting."""

from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Query, Response

from tiletune.files import check_nesting
from tiletune.repository import archive, seeding
from tiletune.repository.akg_export import AkgExport
from tiletune.repository.spreadsheet import records_csv
from tiletune.service import models
from tiletune.service.routes import JSON
from tiletune.service.state import Service


def add_routes(app: FastAPI, service: Service) -> None:
    configuration, store = service.configuration, service.store

    @app.post("/v1/seed", tags=["exchange"])
    async def seed(
        body: Annotated[dict[str, Any], Body(description="An AKG repository, or a JSON export.")],
        device: Annotated[models.Name | None, Query(description="Of AKG's entries.")] = None,
        akg_path: Literal["library", "polyhedral"] | None = None,
    ) -> dict[str, int]:
        """All or nothing. A record takes the place of a stored one only if it wins."""
        chip = configuration.device(device).name

        def merge() -> dict[str, int]:
            check_nesting(body)
            contents = seeding.json_contents(body, chip, akg_path)
            return store.writer().merge(contents, configuration.spaces().wins)._asdict()

        return await service.write(merge)

    @app.get("/v1/export", tags=["exchange"], responses={200: {"content": {"text/csv": {}}}})
    async def export(
        kind: Annotated[Literal["json", "akg", "csv"], Query(alias="format")] = "json",
        device: Annotated[
            models.Name | None, Query(description="Else all, or for akg the default device.")
        ] = None,
    ) -> Response:
        """The file that `tiletune export` writes."""

        def response() -> Response:
            if kind == "akg":
                contents = service.contents(configuration.device(device).name)
                return Response(AkgExport(contents, configuration.spaces()).text(), media_type=JSON)
            contents = service.contents(configuration.stored_name(device))
            if kind == "json":
                return Response(archive.to_text(contents), media_type=JSON)
            text = records_csv(contents.records).encode(errors="backslashreplace")
            return Response(text, media_type="text/csv")

        return await service.read_much(response)
