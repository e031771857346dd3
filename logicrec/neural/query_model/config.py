"""The settings of the logic-query models. Reading them needs no torch."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from logicrec.common.errors import InputError, LimitError, format_suggestion
from logicrec.data.min_support import DEFAULT_MIN_SUPPORT

LIMITS = {"dimension": 1024, "history": 512, "heads": 64, "layers": 12, "batch": 1 << 16, "seed": (1 << 63) - 1}
MAX_WORKERS = 256
MAX_JOBS = 32
"""Each concurrent job needs a separate CUDA stream, and torch has 32 per device."""
_FRACTIONS = ("dropout", "conjunctions", "neg_weight", "learning_rate")
_POSITIVE = ("dimension", "history", "heads", "layers", "epochs", "patience", "learning_rate", "scale", "min_support")


@dataclass(frozen=True)
class Config:
    """The hyperparameters of a query model, validated on creation. docs/neural.md describes each."""

    preset: str = "default"
    seed: int = 0
    epochs: int = 60
    patience: int = 8
    dimension: int = 64
    history: int = 50
    heads: int = 4
    batch: int = 0
    learning_rate: float = 0.005
    weight_decay: float = 0.1
    scale: float = 10.0
    mixed_precision: bool = True
    min_support: int = DEFAULT_MIN_SUPPORT
    # The default model alone reads these.
    negatives: int = 512
    dropout: float = 0.3
    conjunctions: float = 0.05
    neg_weight: float = 0.5
    averaging: float = 0.2
    attributes: bool = True
    horizon: float = 0.0
    """The days after now that the network predicts. With 0, it predicts the like after each user's last event."""
    # The paper's model alone reads these.
    layers: int = 2
    rule_weight: float = 1e-5
    length_weight: float = 1e-4

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {self.preset!r}")
        for setting in fields(self)[1:]:
            name, value = setting.name, getattr(self, setting.name)
            field_type: Any = setting.type
            if not isinstance(value, (int, float) if field_type is float else field_type) or not 0 <= value < math.inf:
                expected = {int: "a non-negative integer", float: "a non-negative number", bool: "true or false"}[
                    field_type
                ]
                raise InputError(f"{name} must be {expected}, not {value!r}")
            if value == 0 and (name in _POSITIVE or (name == "batch" and self.is_paper)):
                raise InputError(f"{name} must be above 0, not {value}")
            if name in _FRACTIONS and value >= 1:
                raise InputError(f"{name} must be below 1, not {value}")
            if value > LIMITS.get(name, math.inf):
                raise LimitError(f"{name} must be at most {LIMITS[name]:,}, not {value:,}")
        if self.is_paper and self.dimension % self.heads:
            raise InputError(f"dimension={self.dimension} must be a multiple of heads={self.heads}")

    @property
    def is_paper(self) -> bool:
        """Whether the preset is NLQ4Rec or one of its ablations."""
        return self.preset != "default"


_PAPER_SETTINGS = {
    "epochs": 500,
    "patience": 20,
    "dimension": 96,
    "history": 10,
    "batch": 128,
    "learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "scale": 4.0,
    "heads": 4,
    "averaging": 0.0,
    "attributes": False,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    **dict.fromkeys(("paper", "paper-q", "paper-e", "paper-p"), _PAPER_SETTINGS),
}
HORIZON_SETTINGS: dict[str, Any] = {
    "epochs": 20,
    "patience": 3,
    "history": 128,
    "negatives": 256,
    "weight_decay": 1.0,
    "scale": 4.0,
    "dropout": 0.1,
}
"""The defaults that differ when `horizon` is set."""
LAST_EVENT_ONLY = ("conjunctions", "neg_weight", "mixed_precision")
_DEFAULT_ONLY = ("negatives", "dropout", "conjunctions", "neg_weight", "attributes", "horizon")
_PAPER_ONLY = ("layers", "rule_weight", "length_weight")


def create_config(preset: str = "default", **settings: Any) -> Config:
    """Return the `Config` of `preset`, overridden by those `settings` that are not `None`.

    Raises:
        InputError: If `preset` or a setting is unknown, `preset` does not use a setting, or a value is invalid.
        LimitError: If a value exceeds its entry in `LIMITS`.
    """
    config = Config(preset, **PRESETS.get(preset, {}))
    changes = {name: value for name, value in settings.items() if value is not None}
    valid_names = [setting.name for setting in fields(Config)]
    for name in changes:
        if name not in valid_names:
            raise InputError(f"unknown training setting {name}{format_suggestion(name, valid_names)}")
        if name in (_DEFAULT_ONLY if config.is_paper else _PAPER_ONLY):
            raise InputError(f"the preset {preset} does not use the setting {name}")
    return replace(config, **(HORIZON_SETTINGS if changes.get("horizon") else {}) | changes)
