"""A folder's corrections, as examples for a segmenter."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from fsscli.errors import FssError
from fsscli.labelling.entries import Entry
from fsscli.labelling.record import Record
from fsscli.progress import Reporter
from fsscli.segmenter.segmenter import Segmenter

ENOUGH = 50  # corrections of a class; each one takes memory, and time in every fit


def worth_learning(corrections: Sequence[Entry]) -> list[Entry]:
    """The newest, until every class has enough, and so have the images without any. The oldest comes first."""
    counts, chosen = Counter[int](), []
    for entry in sorted(corrections, key=lambda entry: entry.corrected_at, reverse=True):
        labels = entry.labels or [0]
        if min(counts[label] for label in labels) < ENOUGH:
            counts.update(labels)
            chosen.append(entry)
    return chosen[::-1]


def example_key(out: Record, name: str) -> Hashable:
    return out.folder, name


def teach_correction(
    segmenter: Segmenter, out: Record, entry: Entry, names: Mapping[int, str], reporter: Reporter
) -> bool:
    """False if it cannot be read. ``names`` are the segmenter's, by the folder's numbers."""
    spoken_of = [names[n] if names.get(n) in segmenter.classes else None for n in range(1, entry.known + 1)]
    try:
        segmenter.add_labels(out.picture(entry), out.stored_mask(entry), spoken_of, key=example_key(out, entry.name))
    except FssError as error:
        reporter.note(f"The model cannot learn from {out.folder / entry.mask_file}. {error}")
        return False
    return True


def teach_corrections(segmenter: Segmenter, out: Record) -> list[str]:
    """Return the names of those that it took. A correction says nothing of classes that the folder got after it."""
    corrections, taught, note = out.corrections(), [], segmenter.reporter.note
    # Where the folder has renamed a class, the examples may still use its old name.
    names = dict(out.classes) | {number: name for name in segmenter.classes if (number := out.classes.find(name))}
    chosen = worth_learning(corrections)
    held = {label for entry in chosen for label in entry.labels}
    for number in sorted(held):
        segmenter.add_class(names[number])
    for entry in chosen:
        if teach_correction(segmenter, out, entry, names, segmenter.reporter):
            taught.append(entry.name)
    if taught:
        shown = ", ".join(sorted(taught)[:5]) + (", ..." if len(taught) > 5 else "")
        note(f"Learning from {len(taught):,} of the folder's {len(corrections):,} corrected masks: {shown}.")
    return taught
