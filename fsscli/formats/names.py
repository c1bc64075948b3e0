"""When two class names are the same."""

import re
import unicodedata

LETTER = r"[^\W\d_]"
VOC_AS_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def tidy_name(name: str) -> str:
    """As it is shown: with plain, single spaces and without control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\u200b\ufeff]", " ", name).split())


def class_key(name: str) -> str:
    """Alike for ``Hot dog``, ``hot_dog`` and ``hotdog``. ``CD4-`` and ``CD4`` differ, as do ``1-2`` and ``12``."""
    spaced = tidy_name(unicodedata.normalize("NFC", name).casefold().replace("_", " "))
    return re.sub(rf"(?<={LETTER})[ /-]+(?={LETTER})", "", spaced)


def benchmark_key(name: str) -> str:
    """``class_key`` across data sets, where VOC's sofa is COCO's couch. Within one set, the two may be two classes."""
    return VOC_AS_COCO.get(class_key(name), class_key(name))
