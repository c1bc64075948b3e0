"""fss predict and fss score."""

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
    formats: Annotated[
        list[str] | None, Option("--format", help="Also overlay, coco, coco-rle, yolo, labelme or all.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the YOLO export's split into train and val. Default: 0.")] = None,
    redo: Annotated[bool, Option("--redo", help="Predict the named images anew, also corrected ones.")] = False,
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
    from fsscli.labelling.queries import find_files

    wanted = parse_formats(formats or [])
    find_files(images)
    segmenter = teaching.segmenter()
    if absence and not segmenter.tests_absence:
        say("This model has no test for absence, so it may mark something in every image.")
    done = label_folder(segmenter, images, out.expanduser(), wanted, absence, redo=redo, seed=seed)
    for path in done.kept:
        say(f"Kept {path}: it was edited, so it no longer follows the masks. Delete it to have it written again.")
    for note in done.notes:
        say(note)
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


def score(
    masks: Annotated[Path, Argument(metavar="DIR", help="The --out of predict, or masks from any tool.")],
    truth: Annotated[Path, Option(help="A labelled set: masks, VOC, COCO, YOLO or LabelMe.")],
    as_json: o.Json = False,
) -> None:
    """Score masks against a labelled set, by each class's IoU over all images."""
    from fsscli.cli.console import ConsoleReporter, finish
    from fsscli.formats.tables import Table
    from fsscli.labelling import score as scoring

    found = scoring.score(masks, truth, ConsoleReporter())
    title = f"IoU in percent, over {found.images:,} images"
    rows = [*found.per_class.items(), ("mean", found.miou)]
    finish(as_json, None, vars(found), [Table(title, ["class", "IoU"], [[*row] for row in rows], found.notes)])
