"""What a user can choose about a training run. None leaves the choice to the recipe."""

from dataclasses import dataclass
from pathlib import Path

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands.training import CHOICES


@dataclass(frozen=True)
class Settings:
    protocol: str = "deployable"
    split: str | None = None
    folds: int | None = None
    balance: str | None = None
    search: str | None = None
    trials: int = 12
    epochs: int | None = None
    compare: bool = False
    quick: bool = False
    seed: int = 0
    device: str = "auto"
    model: Path | None = None

    def __post_init__(self) -> None:
        for name, known in CHOICES.items():
            if getattr(self, name) not in (None, *known):
                raise FlowsightError(f"{name} is {getattr(self, name)!r}, not one of {', '.join(known)}")

    @property
    def is_paper(self) -> bool:
        return self.protocol == "paper"
