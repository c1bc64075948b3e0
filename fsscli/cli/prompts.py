"""fss prompts build, show and plot."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fsscli.cli import options as o

if TYPE_CHECKING:
    from fsscli.experiments.experiment import Experiment

app = Typer(help="Embed, list and plot the descriptions of a data set's classes.", no_args_is_help=True)


def _experiment(
    workdir: Path, data: Path | None, recipe: str | None, arch: str | None, sets: list[str] | None, device: str
) -> "Experiment":
    from fsscli.experiments.experiment import Experiment

    session = o.open_session(workdir, data, device)
    return Experiment(session, session.recipe(recipe, arch, o.overrides(sets)))


@app.command()
def build(
    arch: o.Arch = None,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Embed the descriptions with CLIP's text encoder."""
    from fsscli.cli.console import finish

    experiment = _experiment(workdir, data, recipe, arch, sets, device)
    bank, title = experiment.bank, experiment.dataset.title
    classes, count = len(bank.embeddings), sum(map(len, bank.embeddings))
    content = {
        "bank": bank.path,
        "source": bank.prompts.source,
        "built": bank.built,
        "classes": classes,
        "descriptions": count,
    }
    verb = "Embedded" if bank.built else "Already embedded:"
    finish(
        as_json, title, content, [f"{verb} {count} descriptions of the {classes} classes of {title}, in {bank.path}"]
    )


@app.command()
def show(
    name: Annotated[str | None, Argument(metavar="CLASS", help="Default: every class.")] = None,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> None:
    """List the descriptions, and the file that they come from."""
    from fsscli.cli.console import finish
    from fsscli.experiments.prompts import descriptions_of
    from fsscli.formats.tables import Table

    experiment = _experiment(workdir, data, recipe, None, sets, "cpu")
    prompts = experiment.prompts
    classes = descriptions_of(prompts, name)
    notes = [
        f"Templates: {' | '.join(prompts.templates)}",
        f"To change them, copy {prompts.source} and add --set prompts=FILE.",
    ]
    table = Table(
        f"Descriptions for {experiment.dataset.title}",
        ["class", "description"],
        [["" if number else name, text] for name, texts in classes.items() for number, text in enumerate(texts)],
        notes,
    )
    content = {"source": prompts.source, "templates": prompts.templates, "classes": classes}
    finish(as_json, experiment.dataset.title, content, [table])


@app.command()
def plot(
    out: Annotated[Path | None, Option(help="A PNG file. Default: prompts.png in the work folder.")] = None,
    data: o.Data = None,
    workdir: o.Workdir = o.WORKDIR,
    recipe: o.RecipeName = None,
    sets: o.Sets = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Draw a t-SNE of the descriptions, and list those that lie nearer to another class."""
    from fsscli.cli.console import finish
    from fsscli.experiments.prompts import Collision, collisions, write_plot
    from fsscli.formats.tables import Table

    o.check_output(out, ".png")
    experiment = _experiment(workdir, data, recipe, None, sets, device)
    path, title = out or experiment.session.workdir / "prompts.png", experiment.dataset.title
    write_plot(experiment.bank, path, title)
    found = collisions(experiment.bank)
    columns = ["class", "description", "nearer class", "cosine with its own, %", "with the other, %"]
    table = Table(f"{len(found)} descriptions lie nearer to another class", columns, [list(row) for row in found])
    content = {"plot": path, "collisions": [Collision._asdict(row) for row in found]}
    finish(as_json, title, content, [table, f"Wrote {path}"])
