"""The server's addresses. Images are asked for by their place in the list, never by a path."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fsscli.errors import FssError
from fsscli.page import messages
from fsscli.page.background import Background
from fsscli.page.desk import Desk, Unreadable
from fsscli.page.jobs import Jobs
from fsscli.page.notices import explain
from fsscli.page.open_image import OpenImage
from fsscli.page.pictures import Tone
from fsscli.page.report import Report

STATIC = Path(__file__).parent / "static"
# Not left to the system's table, which on Windows may call a script plain text.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
MARKING = ("click", "box", "stroke", "brush")
REFUSED, NOT_FOUND, OUT_OF_DATE, FAILED = 400, 404, 409, 500


class Api:
    """Each method answers one address, on a thread of its own."""

    def __init__(self, desk: Desk, background: Background, jobs: Jobs) -> None:
        self.desk, self.right_of_way, self.report = desk, background.right_of_way, Report(desk, jobs)

    def image(self, request: messages.Opening, index: int) -> dict[str, Any]:
        self.desk.show(index)
        try:
            if preview := self.desk.preview(index):
                return {"index": index, **preview}
            with self.desk.opened(index) as image, self.right_of_way.claimed():
                if request.renew:
                    image.take_renewal()
                return {"index": index, **image.view(request.window, request.doubt)}
        except Unreadable as error:
            return {"index": index, "error": str(error)}

    def encode(self, _: messages.Nothing, index: int) -> dict[str, Any] | None:
        try:
            self.desk.encode(index)
        except Unreadable as error:
            return {"index": index, "error": str(error)}
        return None

    def act(self, request: messages.Acting, index: int) -> dict[str, Any]:
        self.desk.show(index)
        action = {key: value for key, value in request.action.items() if key != "outcome"}  # the model's to give
        with self._as_seen(index, request.revision) as image:
            if request.window:
                request.window.check(image.shape)
            if action.get("name") is not None or (action.get("kind") in MARKING and action.get("inside", True)):
                action["name"] = self.desk.class_for(action.get("name"))
            image.act(action)
            return {"index": index, **image.view(request.window, request.doubt)}

    def accept(self, request: messages.Accepting, index: int) -> dict[str, Any]:
        with self._as_seen(index, request.revision) as image:
            image.accept()
        return {"next": self.desk.next_image(index)}

    def labels(self, request: messages.Labels, index: int) -> dict[str, Any]:
        with self._as_seen(index, request.revision) as image:
            return image.labels(request.window)

    def photo(self, request: messages.Photo, index: int) -> Response:
        tone = Tone(request.brightness, request.contrast)
        return _picture(self.desk.pictures.window(self.desk.source(index), request.window, tone))

    def thumbnail(self, _: messages.Thumbnail, index: int) -> Response:
        labels = self.desk.out.read_mask(self.desk.names[index])
        return _picture(self.desk.pictures.thumbnail(self.desk.source(index), labels))

    def skip(self, request: messages.Skipping) -> dict[str, Any]:
        if request.skipped is not None:
            self.desk.order.skip(request.skipped)
        return {"next": self.desk.next_image(request.skipped)}

    def add_class(self, request: messages.NewClass) -> dict[str, Any]:
        return {"number": self.desk.out.classes.add(request.name)}

    def rename_class(self, request: messages.Renaming) -> None:
        self.desk.out.classes.rename(self.desk.number_of(request.name), request.to)

    def remove_class(self, request: messages.ClassChange) -> None:
        self.desk.out.remove_class(self.desk.number_of(request.name))

    @contextmanager
    def _as_seen(self, index: int, revision: str) -> Iterator[OpenImage]:
        with self.desk.opened(index) as image, self.right_of_way.claimed():
            if image.revision != revision:
                raise HTTPException(
                    OUT_OF_DATE,
                    "This mask was changed elsewhere, such as in another tab. You now see that change. "
                    "Your last step was not applied.",
                )
            yield image


def _picture(content: bytes) -> Response:
    return Response(content, media_type="image/png" if content.startswith(b"\x89PNG") else "image/jpeg")


def _file(path: Path) -> Callable[[Request], Awaitable[Response]]:
    content = path.read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=MEDIA_TYPES[path.suffix])

    return endpoint


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return PlainTextResponse(f"Bad request ({'.'.join(map(str, first['loc']))}: {first['msg']}).", REFUSED)
    text = explain(error).encode(errors="replace")
    return PlainTextResponse(text, REFUSED if isinstance(error, FssError) else FAILED)


def application(desk: Desk, background: Background, jobs: Jobs) -> Starlette:
    def route(method: str, path: str, message: type[messages.Message], answer: Callable[..., Any]) -> Route:
        """A GET has its message in the query, and a POST as JSON in its body."""

        async def endpoint(request: Request) -> Response:
            if request.path_params.get("index", 0) >= len(desk.names):
                raise HTTPException(NOT_FOUND, "The folder has no such image.")
            if method == "POST":
                given = message.model_validate_json(await request.body())
            else:
                given = message.model_validate(dict(request.query_params))
            result = await run_in_threadpool(answer, given, **request.path_params)
            # As ASCII, since a file's name may not be valid Unicode.
            return (
                result if isinstance(result, Response) else Response(json.dumps(result), media_type="application/json")
            )

        return Route(f"/api/{path}", endpoint, methods=[method])

    api, image = Api(desk, background, jobs), "images/{index:int}"
    routes = [
        Route("/", _file(STATIC / "index.html")),
        *(Route(f"/static/{path.name}", _file(path)) for path in STATIC.iterdir() if path.suffix in MEDIA_TYPES),
        route("GET", "images", messages.Nothing, lambda _: desk.names),
        route("GET", "report", messages.Poll, lambda poll: api.report.since(poll.seen)),
        route("GET", f"{image}/thumbnail", messages.Thumbnail, api.thumbnail),
        route("POST", image, messages.Opening, api.image),
        route("POST", f"{image}/encode", messages.Nothing, api.encode),
        route("POST", f"{image}/photo", messages.Photo, api.photo),
        route("POST", f"{image}/labels", messages.Labels, api.labels),
        route("POST", f"{image}/actions", messages.Acting, api.act),
        route("POST", f"{image}/accept", messages.Accepting, api.accept),
        route("POST", "next", messages.Skipping, api.skip),
        route("POST", "classes/add", messages.NewClass, api.add_class),
        route("POST", "classes/rename", messages.Renaming, api.rename_class),
        route("POST", "classes/remove", messages.ClassChange, api.remove_class),
        route("POST", "jobs/rest", messages.Nothing, lambda _: jobs.label_rest()),
        route("POST", "jobs/export", messages.Exporting, lambda request: jobs.export(set(request.formats))),
        route("POST", "jobs/teach", messages.Nothing, lambda _: jobs.teach()),
        route("POST", "jobs/stop", messages.Nothing, lambda _: jobs.stop()),
    ]
    errors = (ValidationError, FssError, OSError, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refusal))
