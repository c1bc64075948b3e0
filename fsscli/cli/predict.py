"""fss predict."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fsscli.cli import options as o
from fsscli.cli.teaching import Teaching, with_teaching
from fsscli.errors import FssError


@with_teaching
def predict(
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...", help="The images to label.")],
    out: Annotated[Path, Option(help="The folder for the masks.")],
    teaching: Teaching,
    formats: Annotated[list[str] | None, Option("--format", help="Also overlay, coco, yolo, labelme or all.")] = None,
    absence: Annotated[bool, Option(help="Leave an image empty if it does not seem to show the class.")] = True,
    workdir: Annotated[Path | None, Option(hidden=True)] = None,  # accepted like everywhere else; nothing is stored
    as_json: o.Json = False,
) -> None:
    """Label images from a few examples. The exit status is 1 if an image had to be skipped."""
    if not teaching.given:
        raise FssError("There is no example. Give --support IMAGE --mask PNG, or --examples FOLDER.")
    if any(path.is_file() for path in (out, *out.parents)):
        raise FssError(f"--out {out} is a file, or lies under one. Name a folder.")

    from fsscli.cli.console import finish, say
    from fsscli.labelling.exports import parse_formats
    from fsscli.labelling.predict import label_folder
    from fsscli.labelling.queries import find_queries

    wanted = parse_formats(formats or [])
    find_queries(images)
    segmenter = teaching.segmenter()
    if absence and not segmenter.tests_absence:
        say("This model has no test for absence, so it may mark something in every image.")
    done = label_folder(segmenter, images, out.expanduser(), wanted, absence)
    for path in done.kept:
        say(f"Kept {path}: it was changed after it was written.")
    for item in done.skipped:
        say(f"Skipped: {item['reason']}", "red")
    lines = [
        f"Labelled {done.images:,} images in {done.seconds:.1f} s; {done.reused:,} were up to date and "
        f"{len(done.skipped):,} skipped.",
        f"The masks are in {out}. To review them, open {out / 'review' / 'index.html'}",
    ]
    finish(as_json, None, {**vars(done), "classes": segmenter.classes, "out": out.absolute()}, lines)
    if done.skipped:
        raise Exit(1)
