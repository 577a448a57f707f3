"""The options that say how a model runs, declared once for every command that takes workloads."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NamedTuple

import typer

from tiletune import devices, environment
from tiletune.files import blamed_on
from tiletune.formats.request import FileOptions
from tiletune.kernels import fields


class ModelOptions(NamedTuple):
    context: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Context length, for models and attention descriptions."
        ),
    ] = None
    tokens: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Tokens per step of a model. Else 1,16,256,4096."),
    ] = None
    tp: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Tensor-parallel ranks of a model. Else 1."),
    ] = None
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Overrides a model's dtype.")
    ] = None

    def for_files(self, device: str | None) -> FileOptions:
        with blamed_on("--tokens"):
            counts = [] if self.tokens is None else list(map(fields.size, self.tokens.split(",")))
        return FileOptions(
            self.context,
            counts,
            self.tp,
            self.dtype,
            lambda: devices.float_dtypes(environment.device(device)),
        )


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turns the command's parameter `model` into an option for each field of `ModelOptions`."""

    @wraps(command)
    def run(**given: Any) -> None:
        command(model=ModelOptions(*map(given.pop, ModelOptions._fields)), **given)

    own = [one for one in inspect.signature(command).parameters.values() if one.name != "model"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in ModelOptions.__annotations__.items()
    ]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
    return run
