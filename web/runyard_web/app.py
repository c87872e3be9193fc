"""The application: `/healthz`, `/metrics`, each version of the Web API, and the console."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from sqlalchemy import select
from starlette.routing import request_response

from runyard.client import Client
from runyard.errors import Unavailable
from runyard.monitoring.metrics import exposition
from runyard_web.api.app import create_api
from runyard_web.api.errors import UNKNOWN_SEGMENT, error_response
from runyard_web.api.guard import Guard
from runyard_web.console import create_console

_VERSIONS = ("v9.2", "v9.1", "v9.0")


def create_app(yard: Client) -> FastAPI:
    """It has no middleware or error handlers, so whatever is mounted on it brings its own."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    def health() -> JSONResponse:
        try:
            yard.stores.postgres.rows(select(1))
        except Unavailable:
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    def metrics(request: Request) -> Response:
        return Response(exposition(request.state.client), media_type=CONTENT_TYPE_LATEST)

    app.router.add_route("/metrics", Guard(request_response(metrics), yard), ["GET"])  # type: ignore[arg-type]

    api = create_api(yard)
    for version in _VERSIONS:
        app.mount(f"/api/data/{version}", api)
    # Without a token, one does not even learn which paths there are.
    nowhere = error_response(404, "The Web API is at /api/data/v9.2/.", UNKNOWN_SEGMENT)
    app.mount("/api", Guard(nowhere, yard))
    app.mount("/", create_console(yard))
    return app
