"""Who may use the server: only a page that was opened from this computer's own secret address."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 200_000  # four times the longest stroke that the page sends
# Any port, since an SSH tunnel may start from another one than the server's.
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    """Serves ``app`` under ``/SECRET/``, and refuses all else.

    The secret is in the path, not in a cookie, because a browser sends a cookie to every port of a host.

    The browser is started with ``ticket`` instead, because other users of a computer can read a command line. The
    ticket leads to the secret once.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.secret = app, secrets.token_urlsafe(24)
        self.ticket: str | None = None

    def new_ticket(self) -> str:
        self.ticket = secrets.token_urlsafe(24)
        return self.ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = self._own_answer(scope) or self.app
        await answer({**scope, "root_path": f"/{self.secret}"}, receive, send_with_headers)

    def _own_answer(self, scope: Scope) -> Response | None:
        """None for a request that may pass."""
        headers = Headers(scope=scope)
        host, changes = headers.get("host", ""), scope["method"] not in ("GET", "HEAD")
        if not LOOPBACK_HOST.fullmatch(host):
            return PlainTextResponse("fss label answers only at 127.0.0.1 or localhost. Use an SSH tunnel.", 403)
        if (changes or "origin" in headers) and headers.get("origin") != f"http://{host}":
            return PlainTextResponse("fss label takes requests only from its own page.", 403)
        given, slash, _ = scope["path"].removeprefix("/").partition("/")
        if self.ticket and _same(given, self.ticket):
            self.ticket = None
            return RedirectResponse(f"/{self.secret}/")
        if not _same(given, self.secret):
            return PlainTextResponse("Open the whole address that fss label printed. It changes at each start.", 403)
        if not slash:
            return RedirectResponse(f"/{self.secret}/")
        # The server holds a body to its stated length. One sent in chunks states none.
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return PlainTextResponse(f"A request must state its length, of at most {MAX_REQUEST_BYTES:,} bytes.", 413)
        return None
