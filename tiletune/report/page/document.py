"""The page as one file that holds its own style and scripts, and so works offline."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files

from tiletune import dtypes

_SCRIPTS = ("dom", "filter", "sources", "charts", "details", "lists", "models", "main")


def document(data: object = None) -> str:
    """Without `data`, the page asks its server."""
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    head, _, rest = _text("page.html").partition("<!-- style -->")
    body, _, tail = rest.partition("<!-- scripts -->")
    return (
        f'{head}<meta http-equiv="Content-Security-Policy" content="{policy()}">\n'
        f"<style>{_text('page.css')}</style>{body}"
        f'<script id="data" type="application/json">{embedded}</script>\n'
        f"<script>{_script()}</script>{tail}"
    )


def policy() -> str:
    """Whatever users' names hold, only our own script runs, and it can reach only its server."""
    return (
        "default-src 'none'; connect-src 'self'; img-src data:; form-action 'none'; "
        f"base-uri 'none'; style-src {_digest(_text('page.css'))}; script-src {_digest(_script())}"
    )


@cache
def _text(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _script() -> str:
    opening = f'"use strict";\nconst SHORT_NAMES = {json.dumps(dtypes.SHORT_NAMES)};\n'
    return "\n".join([opening, *(_text(f"{name}.js") for name in _SCRIPTS)])


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
