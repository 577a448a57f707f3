"""What a request must pass before its body is read."""

import base64
import hashlib
import hmac
import ipaddress
import re
from functools import lru_cache
from typing import Literal, NamedTuple, Self

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune import bounds
from tiletune.errors import InputError
from tiletune.repository.http.client import VERSION_HEADER
from tiletune.repository.records import FORMAT_VERSION

TOKEN_VARIABLES = ("TILETUNE_TOKEN", "TILETUNE_READ_TOKEN")
_READING_POSTS = frozenset(["/v1/lookup", "/v1/lookups", "/v1/excerpts", "/v1/misses"])
_NO_TOKEN = "the token is missing or wrong. Set TILETUNE_TOKEN, or give it as a browser's password"
_USUAL_BODY_BYTES = 2**20
_BODY_BYTES = {
    "/v1/seed": bounds.FILE_BYTES,
    **dict.fromkeys(["/v1/jobs", "/v1/forget", "/v1/misses/clear"], 16 * 2**20),
}

_VERSION = VERSION_HEADER.lower().encode(), b"%d" % FORMAT_VERSION
# A browser asks for a password, which is the token, unless our page is there to ask for it.
_ASK_THE_BROWSER = {"WWW-Authenticate": 'Basic realm="tiletune"'}
_ASK_THE_PAGE = {"WWW-Authenticate": 'Bearer realm="tiletune"'}

Refusal = tuple[int, str]


class Tokens(NamedTuple):
    """Digests, which all have one length, and which no traceback could give away."""

    write: bytes | None = None
    read: bytes | None = None

    @classmethod
    def of(cls, write: str, read: str) -> Self:
        if write and write == read:
            raise InputError(f"{' and '.join(TOKEN_VARIABLES)} are equal, so readers could write")
        return cls(*(_digest(token.encode()) if token else None for token in (write, read)))

    def grant(self, authorization: bytes) -> Literal["write", "read"] | None:
        presented = _digest(_token_in(authorization))
        writes, reads = (hmac.compare_digest(presented, token or b"") for token in self)
        return "write" if writes else "read" if reads else None


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, sign_in: Response) -> None:
        self._app, self._tokens, self._sign_in = app, tokens, sign_in
        sign_in.headers.update(_ASK_THE_PAGE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), _VERSION]
            await send(message)

        if scope["type"] == "http":
            method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
            refusal = (
                self._foreign_page(headers)
                or self._unauthorised(method, path, headers)
                or _unfit_body(method, path, headers)
            )
            if refusal:
                await self._answer(refusal, path, headers)(scope, receive, send)
                return
        await self._app(scope, receive, send_with_version)

    def _answer(self, refusal: Refusal, path: str, headers: dict[bytes, bytes]) -> Response:
        status, message = refusal
        if status == 401 and path == "/":
            return self._sign_in
        challenge = _ASK_THE_PAGE if b"x-requested-with" in headers else _ASK_THE_BROWSER
        return JSONResponse({"error": message}, status, challenge if status == 401 else None)

    def _foreign_page(self, headers: dict[bytes, bytes]) -> Refusal | None:
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        if origin is not None and origin.lower().partition(b"://")[2] != (host or None):
            return 403, "a page from another origin may not use this server"
        # A page whose own name was rebound to this machine has a matching origin, but no token.
        if not any(self._tokens) and not _names_this_machine(host):
            return 403, "without a token, this server answers only as localhost or 127.0.0.1"
        return None

    def _unauthorised(self, method: str, path: str, headers: dict[bytes, bytes]) -> Refusal | None:
        if not any(self._tokens) or path == "/healthz":
            return None
        granted = self._tokens.grant(headers.get(b"authorization", b""))
        if granted is None:
            return 401, _NO_TOKEN
        only_reads = method in ("GET", "HEAD") or (method == "POST" and path in _READING_POSTS)
        if granted == "read" and not only_reads:
            return 403, "this token may only read. Set TILETUNE_TOKEN to the write token"
        return None


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _unfit_body(method: str, path: str, headers: dict[bytes, bytes]) -> Refusal | None:
    if b"transfer-encoding" in headers:
        return 411, "send the body with a Content-Length"
    length, limit = int(headers.get(b"content-length", 0)), _BODY_BYTES.get(path, _USUAL_BODY_BYTES)
    if length > limit:
        return 413, f"the body is over the limit of {limit // 2**20} MiB"
    # A form on any web page can post the other types, unasked.
    kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if length and method in ("POST", "PUT") and kind != b"application/json":
        return 415, "send the body with Content-Type: application/json"
    return None


@lru_cache(maxsize=16)
def _names_this_machine(host: bytes) -> bool:
    return is_loopback(re.sub(r":\d+$", "", host.decode("latin-1")).strip("[]"))


def _token_in(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
