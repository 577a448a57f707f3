"""The endpoints. Each module has `add_routes(app, service)`."""

import json

from starlette.responses import Response

JSON = "application/json"


def json_response(value: object, status: int = 200) -> Response:
    """Stored text need not be valid Unicode, and `json` escapes whatever it holds."""
    return Response(json.dumps(value), status, media_type=JSON)
