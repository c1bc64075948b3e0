"""fss predict, teach and score."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fsscli.cli import options as o
from fsscli.cli.startup import import_models
from fsscli.cli.teaching import Teaching, with_teaching
from fsscli.errors import FssError

NO_EXAMPLE = "There is no example. Give --support IMAGE --mask PNG, --examples FOLDER, or --name for an everyday thing."
Formats = Annotated[list[str] | None, Option("--format", help="Also overlay, coco, coco-rle, yolo, labelme or all.")]


def _forecast(expected: Mapping[str, float | None]) -> list[str]:
    told = [f"{name} {iou:.0f}" for name, iou in expected.items() if iou is not None]
    untold = [name for name, iou in expected.items() if iou is None]
    lines = []
    if told:
        lines.append(f"Expected IoU on images like the examples, in percent: {', '.join(told)}.")
    if untold:
        lines.append(f"Too few examples with full masks to tell the expected IoU of: {', '.join(untold)}.")
    return lines


@with_teaching
def predict(
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...", help="The images to label.")],
    out: Annotated[Path, Option(help="The folder for the masks. Those that you correct there are learnt from.")],
    teaching: Teaching,
    formats: Formats = None,
    seed: Annotated[int | None, Option(help="Of the YOLO export's split into train and val. Default: 0.")] = None,
    redo: Annotated[bool, Option("--redo", help="Predict the named images anew, also corrected ones.")] = False,
    absence: Annotated[bool, Option(help="Leave an image empty if it does not seem to show the class.")] = True,
    as_json: o.Json = False,
) -> None:
    """Label images from a few examples. The exit status is 1 if an image had to be skipped."""
    o.check_out_folder(out)

    from fsscli.cli.console import finish, say
    from fsscli.labelling.exports import parse_formats
    from fsscli.labelling.outputs import OutputFolder
    from fsscli.labelling.queries import find_files

    wanted = parse_formats(formats or [])
    if not teaching.given:
        folder = OutputFolder(out)
        folder.refresh()
        if not any(entry.labels for entry in folder.corrections()):
            raise FssError(NO_EXAMPLE)
    find_files(images)
    import_models()

    from fsscli.devices import pick_device
    from fsscli.labelling.predict import label_folder
    from fsscli.training.group import ProcessGroup

    group = ProcessGroup.join(pick_device(teaching.device))
    segmenter = teaching.segmenter()
    if absence and not segmenter.tests_absence:
        say("This model has no test for absence, so it may mark something in every image.")
    done = label_folder(segmenter, images, out.expanduser(), wanted, absence, redo=redo, seed=seed, group=group)
    group.leave()
    if not group.leads:
        return
    for path in done.kept:
        say(f"Kept {path}: it was edited, so it no longer follows the masks. Delete it to have it written again.")
    for note in done.notes:
        say(note)
    for item in done.skipped:
        say(f"Skipped: {item['reason']}", "red")
    lines = [
        f"Labelled {done.images:,} images in {done.seconds:.1f} s; {done.reused:,} were up to date or corrected, and "
        f"{len(done.skipped):,} skipped.",
        *_forecast(done.expected_iou),
        f"The masks are in {out}. To review them, open {out / 'review' / 'index.html'}",
    ]
    finish(as_json, None, {**vars(done), "out": out.absolute()}, lines)
    if done.skipped:
        raise Exit(1)


@with_teaching
def teach(
    out: Annotated[Path, Option(metavar="FILE", help="The taught file, such as cells.fss.")],
    teaching: Teaching,
    corrections: Annotated[
        Path | None, Option(metavar="DIR", help="Also learn from the masks corrected in this --out of predict.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Learn from examples, and save the result as one file for --weights. It holds no photograph."""
    path = out.expanduser()
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise FssError(f"--out {out} is a folder, or lies under a file. Name a file, such as cells.fss.")
    if not teaching.given and not corrections:
        raise FssError(NO_EXAMPLE)

    from fsscli.cli.console import finish
    from fsscli.labelling.corrections import teach_corrections
    from fsscli.labelling.outputs import OutputFolder

    folder = OutputFolder(corrections) if corrections else None
    if folder:
        folder.refresh()
        if not folder.corrections():
            raise FssError(f"{corrections} has no corrected mask. Name the --out of fss predict or fss label.")
    segmenter = teaching.segmenter()
    if folder:
        teach_corrections(segmenter, folder)
    segmenter.save(path)
    expected = segmenter.expected_iou()
    lines = [*_forecast(expected), f"Saved {out}. Use it with: fss predict IMAGES --weights {out} --out DIR"]
    finish(as_json, None, {"expected_iou": expected, "classes": segmenter.classes, "out": path.absolute()}, lines)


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
