"""fss predict."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option
from typer.core import TyperCommand

from fsscli.cli import options as o
from fsscli.errors import FssError


class InOrder(TyperCommand):
    """Remembers in which order masks and boxes were given, since each belongs to one support."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["outlines"] = [flag for word in args if (flag := word.partition("=")[0]) in ("--mask", "--box")]
        return super().parse_args(ctx, args)


def _each(flag: str, values: list[str] | None, count: int) -> list[str | None]:
    if values and len(values) not in (1, count):
        raise FssError(f"There are {len(values)} {flag} for {count} --support. Give one for all, or one for each.")
    return [values[place % len(values)] if values else None for place in range(count)]


def _box(text: str) -> list[float]:
    try:
        return [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise FssError(f"--box {text}: write left,top,right,bottom in pixels, such as 40,25,310,280.") from None


def predict(
    context: Context,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...", help="The images to label.")],
    out: Annotated[Path, Option(help="The folder for the masks.")],
    support: Annotated[list[Path] | None, Option(help="An example image. Repeatable.")] = None,
    mask: Annotated[list[Path] | None, Option(help="The mask of each --support, in order.")] = None,
    box: Annotated[list[str] | None, Option(metavar="L,T,R,B", help="A box in pixels, in place of a mask.")] = None,
    name: Annotated[list[str] | None, Option(help="The class: one for all supports, or one for each.")] = None,
    mask_value: Annotated[list[str] | None, Option(help="The label or colour to take from a mask of many.")] = None,
    negative: Annotated[list[Path] | None, Option(help="An image that shows none of the classes. Repeatable.")] = None,
    examples: Annotated[Path | None, Option(help="A labelled set: masks, VOC, COCO, YOLO or LabelMe.")] = None,
    classes: Annotated[list[str] | None, Option("--class", help="Take only this class of --examples.")] = None,
    shots: Annotated[int, Option(min=1, max=100, help="The most examples of a class to take from --examples.")] = 10,
    formats: Annotated[list[str] | None, Option("--format", help="Also overlay, coco, yolo, labelme or all.")] = None,
    absence: Annotated[bool, Option(help="Leave an image empty if it does not seem to show the class.")] = True,
    weights: Annotated[str, Option(help="Shipped weights, or a run folder.")] = "fusion-general",
    fold: Annotated[int | None, Option(help="The fold of --weights, if they have several.")] = None,
    no_text: o.NoText = False,
    sets: o.Sets = None,
    device: o.Device = "auto",
    workdir: Annotated[Path | None, Option(hidden=True)] = None,  # accepted like everywhere else; nothing is stored
    as_json: o.Json = False,
) -> None:
    """Label images from a few examples. The exit status is 1 if an image had to be skipped."""
    supports, order = support or [], context.meta["outlines"]
    if len(supports) != len(order):
        raise FssError(f"There are {len(supports)} --support and {len(order)} --mask or --box. Give one for each.")
    if not supports and not examples:
        raise FssError("There is no example. Give --support IMAGE --mask PNG, or --examples FOLDER.")
    if (name and not supports) or (classes and not examples):
        raise FssError("--name names a --support, and --class picks from --examples. Use the other one.")
    if any(path.is_file() for path in (out, *out.parents)):
        raise FssError(f"--out {out} is a file, or lies under one. Name a folder.")
    names, values = _each("--name", name, len(supports)), _each("--mask-value", mask_value, len(supports))
    masks, boxes = iter(mask or []), iter([_box(text) for text in box or []])

    from fsscli.cli.console import ConsoleReporter, finish, say
    from fsscli.devices import keep_freed_memory
    from fsscli.labelling.exports import parse_formats
    from fsscli.labelling.predict import label_folder
    from fsscli.labelling.queries import find_queries
    from fsscli.segmenter.segmenter import Segmenter

    keep_freed_memory()
    wanted = parse_formats(formats or [])
    find_queries(images)
    segmenter = Segmenter.load(
        weights, fold=fold, device=device, text=not no_text, settings=o.overrides(sets), reporter=ConsoleReporter()
    )
    if examples:
        segmenter.add_examples(examples, classes or (), shots)
    for image, flag, label, value in zip(supports, order, names, values, strict=True):
        if flag == "--mask":
            segmenter.add_example(image, next(masks), name=label, mask_value=value)
        else:
            segmenter.add_example(image, box=next(boxes), name=label)
    for image in negative or []:
        segmenter.add_negative(image)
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
