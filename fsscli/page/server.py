"""Starting and stopping the page's server."""

import errno
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import uvicorn

from fsscli.errors import FssError
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.publish import publish
from fsscli.labelling.queries import find_queries
from fsscli.labelling.written import Conflict
from fsscli.page.background import Background
from fsscli.page.desk import Desk
from fsscli.page.guards import Guard
from fsscli.page.jobs import Jobs
from fsscli.page.notices import Notices
from fsscli.page.routes import application
from fsscli.progress import Reporter
from fsscli.segmenter.segmenter import Segmenter

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8470
MAX_IMAGES = 100_000  # browsers cannot scroll a much longer strip of thumbnails
LAST_REQUEST_SECONDS = 30
PAGE_LOCK = ".fss/page.lock"


def listen(port: int | None) -> socket.socket:
    """With no ``port``, the usual one or else any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        reason = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({os.strerror(error.errno or 0)})"
        raise FssError(f"Port {port} {reason}. Choose another --port.") from error
    # asyncio does not do this for a socket that it is given, and a short answer would wait for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def only_page_of(folder: Path) -> Iterator[None]:
    """Two servers would write over each other's unaccepted edits."""
    (folder / PAGE_LOCK).parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / PAGE_LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise FssError(
            f"Another fss label is working on {folder}. Open the address that it printed, or stop it first."
        ) from None
    with held:
        yield


class PageServer:
    def __init__(
        self, segmenter: Segmenter, inputs: Sequence[Path], folder: Path, listener: socket.socket, terminal: Reporter
    ) -> None:
        out, notices = OutputFolder(folder), Notices(terminal)
        queries = find_queries(inputs, out, segmenter.mask_files)
        if len(queries) > MAX_IMAGES:
            raise FssError(f"There are {len(queries):,} images, and the page takes {MAX_IMAGES:,}. Name fewer folders.")
        names = [entry.name for entry in out.register(queries)]
        out.remember(bands=list(segmenter.bands or ()))
        try:
            out.refresh()
        except Conflict as error:  # the other images can still be labelled
            notices.note(str(error), error=True)
        self.desk = Desk(segmenter, out, names, notices)
        self._background = Background(self.desk)
        self._jobs = Jobs(self.desk, self._background)
        self._guard = Guard(application(self.desk, self._background, self._jobs))
        config = uvicorn.Config(
            self._guard,
            lifespan="off",
            ws="none",
            access_log=False,  # it would hold the secret
            log_level="error",
            proxy_headers=False,
            timeout_graceful_shutdown=LAST_REQUEST_SECONDS,
        )
        self._server, self._terminal = uvicorn.Server(config), terminal
        self._listener, self.port = listener, listener.getsockname()[1]
        self.address = f"http://{LOOPBACK}:{self.port}/{self._guard.secret}/"

    def open_browser(self) -> None:
        # With no screen, a browser for the terminal would take it over.
        if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
            address = f"http://{LOOPBACK}:{self.port}/{self._guard.new_ticket()}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def run(self) -> None:
        """Until Ctrl-C or ``stop``. Then the exports and the review page are brought up to date."""
        self._background.start()
        try:
            with suppress(KeyboardInterrupt):
                self._server.run([self._listener])
        finally:
            self._terminal.note("Stopping. All work is saved.")
            self._jobs.stop()
            self._background.stop()
            self._jobs.wait()
            if any(entry.state != "unlabelled" for entry in self.desk.out.images()):
                publish(self.desk.out, reporter=self._terminal)

    def stop(self) -> None:
        self._server.should_exit = True
