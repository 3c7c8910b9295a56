"""The HTTP interface."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

import vitrail
from vitrail.data.decode import Unreadable
from vitrail.errors import InputError, Unavailable
from vitrail.files import Json
from vitrail.reports import TEMPLATES, render
from vitrail.serving.callers import Refused
from vitrail.serving.chores import fault_of
from vitrail.serving.guard import Guard
from vitrail.serving.service import Service
from vitrail.serving.uploads import RETRY, Door

log = logging.getLogger(__name__)


class HeatMap(BaseModel):
    about: str = Field(description="The class that it explains; empty if it shows the prediction.")
    png: str = Field(description="In base64.")


class Answer(BaseModel):
    id: str = Field(description="Its name in the prediction log, and for a later label.")
    model: int = Field(description="The version that answered.")
    prediction: str = Field(description="Not a decision if `abstain` or `unfamiliar` is true.")
    scores: dict[str, float] = Field(
        description="Calibrated probabilities by class, or measurements that `units` lists."
    )
    units: dict[str, str] = Field({}, description="In UCUM.")
    objects: list[Json] = Field([], description="Of a detection, as COCO's results.")
    files: dict[str, str] = Field({}, description="Masks, images or fields, in base64.")
    simulated: bool = Field(False, description="The measurement was simulated from the image.")
    draft: str = Field("", description="A report, marked as a draft and with any `flags`.")
    flags: list[str] = Field([], description="What the screen of a draft found.")
    zero_shot: dict[str, float] = Field({}, description="They rank cases, and are no probability.")
    possible: list[str] = Field(description="The classes that are not ruled out.")
    abstain: bool = Field(description="Other answers than `prediction` are not ruled out.")
    unfamiliar: bool = Field(description="The image is unlike those that the model was built on.")
    lacks: list[str] = Field([], description="Of `image`, `events` and `table`, those not given.")
    synthetic: bool = Field(description="The model was trained on synthetic data.")
    ignored: list[str] = Field(description="Fields that were sent, and that it has no use for.")
    heat_map: HeatMap | None = None


class Fault(BaseModel):
    detail: str


_FORM = {
    "type": "object",
    "properties": {
        "file": {
            "type": "string",
            "format": "binary",
            "description": "DICOM, PNG, JPEG, TIFF, BMP or NIfTI, or one patient's events. "
            "Repeat it for a series, bag or pair.",
        },
        **{name: {"type": "string"} for name in ("patient", "study", "accession")},
        "heat_map": {"type": "boolean", "default": False},
        "findings": {"type": "string", "description": "For `zero_shot`: names, joined by `|`."},
    },
    "additionalProperties": {
        "type": "string",
        "description": "An attribute or an input, such as `age`.",
    },
}
_FAULTS = {
    400: "The body is malformed.",
    401: "The token is missing, wrong or expired.",
    403: "No rule allows it.",
    408: "The upload stalled.",
    413: "The request is too large.",
    415: "It is not multipart/form-data.",
    422: "The image or a field cannot be used.",
    429: "Too many requests are waiting.",
    503: "There is no champion, or the log cannot be written.",
}
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def create_app(service: Service, guard: Guard) -> FastAPI:
    # The usual /docs would load its script from another host.
    silent: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app = FastAPI(
        title="vitrail",
        version=vitrail.__version__,
        docs_url=None,
        redoc_url=None,
        telemetry=silent,
    )
    door, metrics = Door(service.config.serve), service.metrics
    metrics.waiting.set_function(lambda: door.waiting)
    config = service.config
    recipe = config.data.record_recipe(config.kind)
    about: Json = {"fields": recipe.columns if recipe else [], "events": config.data.events}
    about["takes_findings"] = bool(config.kind.text_part(config.train.options))
    page = render("serve", about | {"problem": config.problem, "needs_token": guard.needs_token})

    @app.post(
        "/v1/predict",
        response_model=Answer,
        responses={code: {"model": Fault, "description": text} for code, text in _FAULTS.items()},
        openapi_extra={
            "requestBody": {
                "required": True,
                "content": {"multipart/form-data": {"schema": _FORM}},
            },
            "security": [{"token": []}] * guard.needs_token,
        },
    )
    async def predict(request: Request) -> Response:
        """Score one case. It is in the prediction log before it is answered."""
        started = time.perf_counter()
        try:
            answer = await _answer(service, door, guard, request)
        except HTTPException as refusal:
            metrics.requests.labels(refusal.status_code).inc()
            raise
        metrics.requests.labels(200).inc()
        metrics.seconds.observe(time.perf_counter() - started)
        return JSONResponse(answer, headers=_PRIVATE)

    @app.get("/healthz", responses={503: {"description": _FAULTS[503]}})
    async def health() -> Response:
        lineup = service.lineup
        problem = lineup.problem or service.log_fault
        body = {
            "status": "unavailable" if problem else "ok",
            "detail": problem,
            "model": lineup.champion and lineup.champion.version,
            "challenger": lineup.challenger and lineup.challenger.version,
            "canary_share": lineup.share,
        }
        return JSONResponse(body, 503 if problem else 200)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(page, headers=_PRIVATE | {"X-Frame-Options": "DENY"})

    @app.get("/serve.js", include_in_schema=False)
    async def script() -> Response:
        return Response((TEMPLATES / "serve.js").read_bytes(), media_type="text/javascript")

    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


async def _answer(service: Service, door: Door, guard: Guard, request: Request) -> Json:
    try:
        with guard.visit(request.client.host if request.client else "") as visit:
            await guard.admit(visit, request.headers)
            async with door.admit(request) as upload:
                if column := guard.access and guard.access.site_column:
                    cells = await asyncio.to_thread(service.intake.identify, upload, [column])
                    guard.check_site(visit, cells.get(column, ""))
                upload = replace(
                    upload, caller={"subject": visit.caller.subject, "purpose": visit.purpose}
                )
                return await asyncio.wrap_future(service.submit(upload))
    except HTTPException:
        raise
    except Refused as refusal:
        challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
        raise HTTPException(refusal.status, str(refusal), challenge) from None
    except Unreadable as error:
        raise HTTPException(422, f"`file`: {error}.") from None
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except Unavailable as error:
        raise HTTPException(503, str(error), RETRY) from None
    except Exception as error:
        log.error("A request failed: %s", fault_of(error))
        raise HTTPException(500, "The server failed. See its log.") from None
