"""A folder's corrections, as examples for a segmenter."""

from collections import Counter
from collections.abc import Sequence

from fsscli.errors import FssError
from fsscli.labelling.entries import Entry
from fsscli.labelling.record import Record
from fsscli.segmenter.segmenter import Segmenter

ENOUGH = 50  # corrections of a class; each one takes memory, and time in every fit


def _chosen(corrections: Sequence[Entry]) -> list[Entry]:
    """The newest, until every class has enough, and so have the images without any. The oldest comes first."""
    counts, chosen = Counter[int](), []
    for entry in sorted(corrections, key=lambda entry: entry.corrected_at, reverse=True):
        labels = entry.labels or [0]
        if min(counts[label] for label in labels) < ENOUGH:
            counts.update(labels)
            chosen.append(entry)
    return chosen[::-1]


def teach_corrections(segmenter: Segmenter, out: Record) -> list[str]:
    """Return the names of those that it took. A correction says nothing of classes that the folder got after it."""
    corrections, taught, note = out.corrections(), [], segmenter.reporter.note
    # Where the folder has renamed a class, the examples may still use its old name.
    names = dict(out.classes) | {number: name for name in segmenter.classes if (number := out.classes.find(name))}
    chosen = _chosen(corrections)
    held = {label for entry in chosen for label in entry.labels}
    for number in sorted(held):
        segmenter.add_class(names[number])
    for entry in chosen:
        spoken_of = [names[n] if names.get(n) in segmenter.classes else None for n in range(1, entry.known + 1)]
        try:
            segmenter.add_labels(out.picture(entry), out.stored_mask(entry), spoken_of, key=(out.folder, entry.name))
            taught.append(entry.name)
        except FssError as error:
            note(f"The model cannot learn from {out.folder / entry.mask_file}. {error}")
    if taught:
        shown = ", ".join(sorted(taught)[:5]) + (", ..." if len(taught) > 5 else "")
        note(f"Learning from {len(taught):,} of the folder's {len(corrections):,} corrected masks: {shown}.")
    return taught
