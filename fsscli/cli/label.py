"""fss label."""

import gc
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsscli.cli import options as o
from fsscli.cli.teaching import Teaching, with_teaching


@with_teaching
def label(
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...", help="The images to label.")],
    out: Annotated[Path, Option(help="The folder for the masks. It may be one that fss predict has filled.")],
    teaching: Teaching,
    port: Annotated[int | None, Option(min=0, max=65535, help="Default: 8470, or any free port.")] = None,
    browser: Annotated[bool, Option(help="Open the page in the browser.")] = True,
    as_json: o.Json = False,
) -> None:
    """Label images in the browser. The model learns from each one that you accept. Examples are optional."""
    o.check_out_folder(out)

    from fsscli.cli.console import ConsoleReporter, finish, say
    from fsscli.labelling.queries import find_files
    from fsscli.page.server import PageServer, listen, only_page_of

    folder, terminal = out.expanduser(), ConsoleReporter()
    find_files(images)
    with listen(port) as listener, only_page_of(folder):
        say("Loading the models.")
        segmenter = teaching.segmenter()
        segmenter.load_encoders()
        segmenter.drafter.load()
        gc.freeze()  # or each full collection would walk the libraries' objects, and hold up the page
        say("Reading the folder.")
        server = PageServer(segmenter, images, folder, listener, terminal)
        count = len(server.desk.names)
        lines = [f"Labelling {count:,} images at {server.address}", "Each step is saved at once. Stop with Ctrl-C."]
        finish(as_json, None, {"url": server.address, "images": count, "out": folder.absolute()}, lines)
        sys.stdout.flush()
        if browser:
            server.open_browser()
        server.run()
    say(f"The masks are in {out}. Run the same command to go on.")
