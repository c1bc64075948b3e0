"""When two class names are the same."""

import re
import unicodedata

LETTER = r"[^\W\d_]"
VOC_AS_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def class_key(name: str) -> str:
    """Alike for ``Hot dog``, ``hot_dog`` and ``hotdog``. ``CD4-`` and ``CD4`` differ, as do ``1-2`` and ``12``."""
    spaced = " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
    return re.sub(rf"(?<={LETTER})[ /-]+(?={LETTER})", "", spaced)


def benchmark_key(name: str) -> str:
    """``class_key`` across data sets, where VOC's sofa is COCO's couch. Within one set, the two may be two classes."""
    return VOC_AS_COCO.get(class_key(name), class_key(name))
