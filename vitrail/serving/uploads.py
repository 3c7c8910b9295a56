"""Read a multipart request within limits of size, time and memory. Nothing touches the disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from vitrail.data.decode.limits import MAX_FRAMES
from vitrail.problem.deployment import Serve
from vitrail.serving.intake import MAX_FIELD, Upload
from vitrail.text import NO, YES, fold

RETRY = {"Retry-After": "1"}
_LARGEST_AT_ONCE = 4
_STALL_SECONDS, _UPLOAD_SECONDS = 30, 600
_EXAMPLE = "Send it as with `curl -F file=@image.png`."


class Door:
    """Used from the event loop alone, so its counts need no lock."""

    def __init__(self, settings: Serve) -> None:
        self.most_bytes, self.most_waiting = int(settings.max_megabytes * 1e6), settings.max_waiting
        self.waiting = self._held = 0

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Upload]:
        """The upload counts against the limits until the block ends."""
        if self.waiting >= self.most_waiting:
            raise HTTPException(429, f"{self.waiting} requests are waiting. Try again.", RETRY)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, f"Expected multipart/form-data with a `file`. {_EXAMPLE}")
        self._check_size(int(request.headers.get("content-length", 0)))
        size = 0

        async def body(deadline: asyncio.Timeout) -> AsyncGenerator[bytes]:
            nonlocal size
            loop = asyncio.get_running_loop()
            last = loop.time() + _UPLOAD_SECONDS
            async for chunk in request.stream():
                size, self._held = size + len(chunk), self._held + len(chunk)
                self._check_size(size)
                if self._held > _LARGEST_AT_ONCE * self.most_bytes:
                    raise HTTPException(429, "Too much is being uploaded. Try again.", RETRY)
                deadline.reschedule(min(last, loop.time() + _STALL_SECONDS))
                yield chunk

        self.waiting += 1
        try:
            try:
                async with asyncio.timeout(_STALL_SECONDS) as deadline:
                    parser = MultiPartParser(
                        request.headers, body(deadline), max_files=MAX_FRAMES, max_fields=100
                    )
                    parser.spool_max_size = self.most_bytes
                    form = await parser.parse()
            except (MultiPartException, FormParserError) as error:
                raise HTTPException(400, f"Expected a valid multipart body: {error}") from None
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, "The upload stalled. Send it again.") from None
            yield _upload(form)
        finally:
            self.waiting, self._held = self.waiting - 1, self._held - size

    def _check_size(self, size: int) -> None:
        if size > self.most_bytes:
            raise HTTPException(
                413,
                f"Expected at most {self.most_bytes:,} bytes, found at least {size:,}. Send less, "
                "or raise serve.max_megabytes.",
            )


def _upload(form: FormData) -> Upload:
    files, fields = [], dict[str, str]()
    for name, value in form.multi_items():
        if isinstance(value, UploadFile) != (name == "file"):
            found = "text in `file`" if name == "file" else f"a file in `{name[:MAX_FIELD]}`"
            raise HTTPException(422, f"Expected the image in `file`, found {found}. {_EXAMPLE}")
        if isinstance(value, UploadFile):
            with value.file as stream:
                files.append(stream.read())
        elif max(len(name), len(value)) > MAX_FIELD or fields.setdefault(name, value) != value:
            raise HTTPException(
                422, f"`{name[:MAX_FIELD]}`: expected one value of up to {MAX_FIELD} characters."
            )
    if (wanted := fold(fields.pop("heat_map", "") or "false")) not in YES | NO:
        raise HTTPException(422, f"`heat_map`: expected true or false, found `{wanted}`.")
    findings = [own for own in fields.pop("findings", "").split("|") if own.strip()]
    return Upload(files, fields, wanted in YES, findings=findings)
