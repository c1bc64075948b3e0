"""The options that give a model its examples, shared by predict, teach and label."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Context, Option
from typer.core import TyperCommand

from fsscli.cli import options as o
from fsscli.cli.startup import import_models
from fsscli.errors import FssError

if TYPE_CHECKING:
    from fsscli.segmenter.segmenter import Segmenter

ORDERED = ("--support", "--mask", "--box")


class InOrder(TyperCommand):
    """Remembers in which order supports, masks and boxes were given, since that pairs them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["order"] = [flag for word in args if (flag := word.partition("=")[0]) in ORDERED]
        return super().parse_args(ctx, args)


class Outline(NamedTuple):
    """One --mask or --box, with what belongs to it."""

    image: Path
    mask: Path | None
    box: list[float] | None
    name: str | None
    mask_value: str | None


def _owners(order: list[str]) -> list[int]:
    """The number of each mask's or box's support: one each in order, or else the support before it."""
    supports = order.count("--support")
    outlines = len(order) - supports
    if outlines == supports:
        return list(range(supports))
    owners = [order[:place].count("--support") - 1 for place, flag in enumerate(order) if flag != "--support"]
    if set(owners) != set(range(supports)):
        raise FssError(
            f"There are {supports} --support and {outlines} --mask or --box. Follow each support with its own."
        )
    return owners


def _spread(flag: str, values: list[str] | None, owners: list[int]) -> list[str | None]:
    """A value for each mask or box, from one for all, one for each support, or one for each of them."""
    if not values or len(values) == 1:
        return [values[0] if values else None for _ in owners]
    if len(values) == len(owners):
        return list(values)
    if len(values) == len(set(owners)):
        return [values[owner] for owner in owners]
    raise FssError(f"There are {len(values)} {flag} for {len(set(owners))} --support. Give one for all, or one each.")


def _box(text: str) -> list[float]:
    try:
        return [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise FssError(f"--box {text}: write left,top,right,bottom in pixels, such as 40,25,310,280.") from None


@dataclass
class Teaching:
    """Each field is an option of the commands that are marked ``with_teaching``."""

    context: Context
    support: Annotated[list[Path] | None, Option(help="An example image. Repeatable.")] = None
    mask: Annotated[list[Path] | None, Option(help="The mask of each --support, in order.")] = None
    box: Annotated[list[str] | None, Option(metavar="L,T,R,B", help="In place of a mask. Several may follow.")] = None
    name: Annotated[list[str] | None, Option(help="The class of all supports, or of each; or a thing to find.")] = None
    mask_value: Annotated[list[str] | None, Option(help="The label or colour to take from a mask, or all.")] = None
    partial: Annotated[bool, Option("--partial", help="The masks mark only some objects; the rest is unknown.")] = False
    negative: Annotated[list[Path] | None, Option(help="An image that shows none of the classes. Repeatable.")] = None
    examples: Annotated[Path | None, Option(help="A labelled set: masks, VOC, COCO, YOLO or LabelMe.")] = None
    classes: Annotated[list[str] | None, Option("--class", help="Take only this class of --examples.")] = None
    shots: Annotated[int, Option(min=1, max=100, help="The most examples of a class to take from --examples.")] = 10
    bands: Annotated[str | None, Option(metavar="R,G,B", help="The bands or channels to show, counted from 1.")] = None
    fit: Annotated[bool, Option(help="Fit a model to the examples, beside the trained one.")] = True
    weights: Annotated[str, Option(help="Shipped weights, a run folder, or a file from fss teach.")] = "fusion-general"
    arch: Annotated[
        str | None, Option(callback=o.imported, help="MODULE:CLASS, if --weights are your own model's.")
    ] = None
    fold: Annotated[int | None, Option(help="The fold of --weights, if they have several.")] = None
    no_text: o.NoText = False
    sets: o.Sets = None
    device: o.Device = "auto"
    workdir: Annotated[Path | None, Option(help="Cache features here, not in the user's cache folder.")] = None

    def __post_init__(self) -> None:
        if (self.name and self.examples and not self.support) or (self.classes and not self.examples):
            raise FssError("--name names a --support, and --class picks from --examples. Use the other one.")
        if len(self.mask_value or []) > 1 and not self.mask:
            raise FssError(
                "The masks of --examples take one --mask-value. For several classes, list them in classes.txt."
            )
        self.outlines = self._outlines()

    @property
    def given(self) -> bool:
        """Whether the options teach any class."""
        return bool(self.support or self.examples or self.name) or Path(self.weights).expanduser().is_file()

    def _outlines(self) -> list[Outline]:
        order = self.context.meta["order"]
        owners = _owners(order)
        if not self.support:
            return []
        flags = [flag for flag in order if flag != "--support"]
        names, values = _spread("--name", self.name, owners), _spread("--mask-value", self.mask_value, owners)
        masks, boxes = iter(self.mask or []), map(_box, self.box or [])
        outlines = []
        for flag, owner, name, value in zip(flags, owners, names, values, strict=True):
            mask, box = (next(masks), None) if flag == "--mask" else (None, next(boxes))
            outlines.append(Outline(self.support[owner], mask, box, name, value))
        return outlines

    def segmenter(self) -> "Segmenter":
        """The model, with every example that was given. This imports torch."""
        import_models()

        from fsscli.cli.console import ConsoleReporter
        from fsscli.devices import keep_freed_memory
        from fsscli.formats.images import parse_bands
        from fsscli.segmenter.segmenter import Segmenter

        keep_freed_memory()
        segmenter = Segmenter.load(
            self.weights,
            arch=self.arch,
            fold=self.fold,
            device=self.device,
            text=not self.no_text,
            fit=self.fit,
            bands=parse_bands(self.bands) if self.bands is not None else None,
            settings=o.overrides(self.sets),
            cache=self.workdir,
            reporter=ConsoleReporter(),
        )
        if self.examples:
            set_value = self.mask_value[0] if self.mask_value and not self.mask else None
            segmenter.add_examples(
                self.examples, self.classes or (), self.shots, mask_value=set_value, partial=self.partial
            )
        for image, mask, box, name, value in self.outlines:
            segmenter.add_example(image, mask, box=box, name=name, mask_value=value, partial=self.partial)
        if self.name and not self.support:
            for name in self.name:
                segmenter.add_name(name)
        for image in self.negative or []:
            segmenter.add_negative(image)
        return segmenter


def with_teaching(command: Callable[..., None]) -> Callable[..., None]:
    """Give ``command`` the options of ``Teaching`` as its parameter ``teaching``. Register it with ``cls=InOrder``."""
    shared = inspect.signature(Teaching).parameters
    parameters = []
    for own in inspect.signature(command).parameters.values():
        spliced = shared.values() if own.name == "teaching" else [own]
        parameters += [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spliced]

    @wraps(command)
    def run(**options: Any) -> None:
        teaching = Teaching(**{name: options.pop(name) for name in shared})
        command(teaching=teaching, **options)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
