"""What the networks from timm share."""

from typing import Any

from fsscli.errors import FssError, suggest
from fsscli.store.backbones.base import Backbone


class TimmBackbone(Backbone):
    hub_file = "model.safetensors"

    def hub_repository(self) -> str:
        import timm

        name, names = f"{self.settings.model}.{self.settings.weights}", timm.list_pretrained()
        if name not in names:
            keys = f"{self.name}.model and {self.name}.weights"
            own = [other for other in names if other.startswith(f"{self.settings.model}.")]
            raise FssError(f"{keys} give {name}, which timm lacks. {suggest(name, own or names)}")
        return self._usual_repository()

    def _usual_repository(self) -> str:
        return f"timm/{self.settings.model}.{self.settings.weights}"

    def _check_family(self, model: str, family: str, *modules: str) -> None:
        import timm

        names = timm.list_models(module=list(modules))
        if model not in names:
            raise FssError(f"{self.name}.model={model} is not one of timm's {family}. {suggest(model, names)}")

    def network(self, **options: Any) -> Any:
        import timm

        return self._assemble(lambda: timm.create_model(self.settings.model, **options))
