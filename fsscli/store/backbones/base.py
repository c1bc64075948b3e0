"""Finding a network's weights, and telling them apart by content."""

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from fsscli import __version__
from fsscli.config.settings import ClipSettings, DinoSettings, ResNetSettings
from fsscli.devices import hardware
from fsscli.errors import FssError
from fsscli.formats.files import file_digest
from fsscli.models.encoders import kernels
from fsscli.models.encoders.base import ImageEncoder, Weights
from fsscli.progress import Reporter
from fsscli.store import hub
from fsscli.store.files import digest_of
from fsscli.store.recent import WEIGHTS, RecentFeatures

RANDOM = "random"  # seeded random weights, for tests and benchmarks
PREPARED_VERSION = 1  # of what the encoders' ``prepare`` functions give in 8 bits


@cache
def _digest_once(path: Path, key: str) -> str:
    return file_digest(path)


def _digest(path: Path, store: RecentFeatures) -> str:
    """``file_digest``, worked out anew only when the file has been written, replaced or moved."""
    status = path.stat()
    marks = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    key = f"digest-{digest_of(marks)}"
    stored = store.get(key)
    if stored is None:
        stored = {"digest": torch.tensor(list(_digest_once(path, key).encode()), dtype=torch.uint8)}
        store.put(key, stored)
    return bytes(stored["digest"].tolist()).decode()


class Backbone:
    """A pretrained network named by a recipe. Nothing is loaded until it is needed.

    ``store`` keeps its prepared weights and its file's digest. By default it is the user's cache.
    """

    name: str
    hub_file: str
    has_int8 = True

    def __init__(
        self,
        settings: ClipSettings | DinoSettings | ResNetSettings,
        store: RecentFeatures | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        self.settings, self._store, self._reporter = settings, store or RecentFeatures(), reporter or Reporter()
        self._check_settings()

    @property
    def features(self) -> tuple[str, ...]:
        """The names of those that its encoder gives."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        """Refuse what can be told to be wrong before any weights are loaded."""

    def hub_repository(self) -> str:
        """By the library's own list, which also explains a wrong name."""
        raise NotImplementedError

    def _usual_repository(self) -> str | None:
        """``hub_repository``, if it can be told without the library."""
        raise NotImplementedError

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        raise NotImplementedError

    @property
    def _is_file(self) -> bool:
        return Path(self.settings.weights).suffix == ".safetensors" or Path(self.settings.weights).is_file()

    @cached_property
    def origin(self) -> Path | str | None:
        """The file if it is at hand, or else the repository that has it. None for random weights. It asks no server."""
        weights = self.settings.weights
        if weights == RANDOM:
            return None
        if self._is_file:
            if not Path(weights).is_file():
                raise FssError(f"{self.name}.weights: there is no file {weights}.")
            return Path(weights)
        usual = self._usual_repository()
        if usual and (found := hub.downloaded(usual, self.hub_file)):
            return found
        repository = self.hub_repository()
        return hub.downloaded(repository, self.hub_file) or repository

    @cached_property
    def file(self) -> Path | None:
        if not isinstance(self.origin, str):
            return self.origin
        what, remedy = f"the weights of {self.settings.model}", f"add --set {self.name}.weights=FILE"
        arrived = hub.downloaded(self.origin, self.hub_file)  # another encoder may have fetched it meanwhile
        return arrived or hub.download(self.origin, self.hub_file, what, remedy, self._reporter)

    @cached_property
    def network_id(self) -> dict[str, Any]:
        """The network by content, wherever its file lies."""
        if self.file is None:
            return {"model": self.settings.model, "weights": RANDOM}
        return {"model": self.settings.model, "weights": _digest(self.file, self._store)}

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that changes this encoder's features."""
        return self.settings.model_dump(mode="json") | self.network_id

    def dtype(self, device: torch.device) -> torch.dtype:
        chosen, precision = hardware(device), self.settings.precision
        if precision == "int8" and not self.has_int8:
            raise FssError(f"{self.settings.model} has no 8-bit form. Set {self.name}.precision to auto.")
        dtype = chosen.encoder_dtype(precision, self.has_int8)
        if dtype != torch.int8 or kernels.available():
            return dtype
        if precision == "int8":
            raise FssError(f"torch {torch.__version__} lacks the 8-bit operators. Set {self.name}.precision to auto.")
        return chosen.float_dtype(precision)

    def _prepared(self, prepare: Callable[[torch.dtype], Weights], device: torch.device) -> Weights:
        """8-bit weights are kept: they are a quarter of the file's size, and take seconds to work out."""
        dtype = self.dtype(device)
        if dtype != torch.int8 or self.file is None:
            return prepare(dtype)
        key = f"{WEIGHTS}{self.name}-v{PREPARED_VERSION}-{digest_of([self.network_id, __version__])}"
        weights = self._store.get(key)
        if weights is None:
            weights = {name: values.contiguous() for name, values in prepare(dtype).items()}
            self._store.put(key, weights)
        # Copies, because a product's last bits depend on how its matrix is aligned in memory.
        return {name: values.clone() if values.is_floating_point() else values for name, values in weights.items()}

    def _check_patches(self, patch: int) -> None:
        size = self.settings.size
        if size % patch:
            below = size // patch * patch
            raise FssError(
                f"{self.name}.size={size} does not fit {patch}-pixel patches. Use {below} or {below + patch}."
            )

    def _random(self, build: Callable[[], nn.Module]) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return build().eval().requires_grad_(False)

    def _filled(self, model: nn.Module, without: tuple[str, ...] = ()) -> Any:
        """With the file's weights, but for those whose names begin so."""
        assert self.file
        try:
            stored = {key: x for key, x in load_file(self.file).items() if not key.startswith(without)}
            model.load_state_dict(
                {key: x.float() if x.is_floating_point() else x for key, x in stored.items()}, assign=True
            )
        except (SafetensorError, RuntimeError) as error:
            raise FssError(f"{self.file} is not a safetensors file of {self.settings.model}'s weights.") from error
        return model.eval().requires_grad_(False)

    def _assemble(self, build: Callable[[], nn.Module]) -> Any:
        if self.file is None:
            return self._random(build)
        with torch.device("meta"):
            model = build()
        return self._filled(model)
