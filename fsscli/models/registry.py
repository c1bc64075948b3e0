"""The architectures, by the name that ``--arch`` and a recipe give them."""

from fsscli.models.base import Architecture
from fsscli.models.fusion.model import Fusion
from fsscli.models.mfgnet.model import Mfgnet
from fsscli.models.mtgnet.model import Mtgnet

ARCHITECTURES: dict[str, type[Architecture]] = {"mtgnet": Mtgnet, "mfgnet": Mfgnet, "fusion": Fusion}
