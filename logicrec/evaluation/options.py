"""The options of an evaluation, validated before any model is fitted."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from logicrec.common.errors import InputError, LimitError, format_suggestion

if TYPE_CHECKING:
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.model.scorer import Scorer
    from logicrec.recommend.recommender import Recommender

type ModelBuilder = Callable[[KnowledgeBase, str], Recommender | Scorer]

# The command line shows these names without importing what they stand for.
FORWARD, ALL_BASELINES = "forward", "all"
SPLIT_NAMES = (FORWARD, "last", "last-basket", "time", "random", "random-one", "cold-users", "cold-items")
MODEL_NAMES = ("rules", "single-domain", "neural", "hybrid")
BASELINE_NAMES = ("popularity", "upcc", "ipcc", "knn", "ease", "trending", "buy-again")
PROTOCOLS = ("full", "paper")
MAX_LIST_LENGTH = 1000


@dataclass(frozen=True)
class EvaluationOptions:
    """The normalised arguments of `evaluate`. Construction raises `InputError` for an invalid value or combination."""

    models: tuple[str, ...]
    baselines: tuple[str, ...]
    custom: Mapping[str, ModelBuilder]
    split: str | None
    share: float | None
    folds: int | None
    horizon: float | None
    as_of: str | None
    cutoffs: tuple[int, ...]
    protocol: str
    candidates: int | None
    primitives: tuple[str, ...]
    unexpected: tuple[float, ...]
    max_per: Mapping[str, object] | None
    diversity: tuple[float, ...]
    boost: Mapping[str, object] | None
    reasons: int
    max_users: int | None
    tune: bool
    time_limit: float | None
    device: str
    seed: int

    def __post_init__(self) -> None:
        _check_names("model", self.models, MODEL_NAMES)
        _check_names("baseline", self.baselines, [*BASELINE_NAMES, ALL_BASELINES])
        _check_names("as_of", [self.as_of or "now"], ("now", "last-event"))
        _check_names("split", [self.split or "last"], SPLIT_NAMES)
        _check_names("protocol", [self.protocol], PROTOCOLS)
        _check_names("primitive model", self.primitives or [""], [*BASELINE_NAMES, *MODEL_NAMES, *self.custom])
        if reserved_names := [name for name in self.custom if name in (*MODEL_NAMES, *BASELINE_NAMES)]:
            raise InputError(f"custom has the key {reserved_names[0]!r}, which is the name of a built-in model")
        if not (self.models or self.baselines or self.custom):
            raise InputError("models, baselines and custom are all empty, so there is nothing to evaluate")
        counts = [("candidates", self.candidates, 1), ("max_users", self.max_users, 1), ("reasons", self.reasons, 0)]
        for name, count, minimum in [
            *counts,
            ("folds", self.folds, 1),
            ("seed", self.seed, 0),
            *(("n", n, 1) for n in self.cutoffs or [0]),
        ]:
            if count is not None and not (hasattr(count, "__index__") and count >= minimum):
                raise InputError(f"{name} must be an integer of at least {minimum}; got {count!r}")
        if self.n > MAX_LIST_LENGTH:
            raise LimitError(f"n must be at most {MAX_LIST_LENGTH:,}; got {self.n:,}")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError(f"time_limit must be above 0 seconds; got {self.time_limit}")
        if self.horizon is not None and not (isinstance(self.horizon, Real) and 0 < self.horizon < math.inf):
            raise InputError(f"horizon must be a positive number of days; got {self.horizon!r}")
        if self.folds is not None and self.split not in (None, FORWARD):
            raise InputError(f"folds={self.folds} requires the split forward; got {self.split}")
        self._check_shares()
        if invalid_weights := [weight for weight in self.diversity if not 0 < weight <= 1]:
            raise InputError(f"diversity must be above 0 and at most 1; got {invalid_weights[0]}")
        if self.merchandising and (self.candidates or self.protocol == "paper" or not self.models):
            raise InputError("max_per, diversity and boost require a full ranking and at least one of `models`")
        if self.protocol == "paper":
            for name in ("split", "share", "folds", "horizon", "candidates", "max_users", "unexpected"):
                if (value := getattr(self, name)) not in (None, ()):
                    raise InputError(f"protocol='paper' cannot be combined with {name}={value!r}")
            if self.as_of == "now":
                raise InputError("protocol='paper' cannot be combined with as_of='now'")

    def _check_shares(self) -> None:
        if self.share is not None and not 0 < self.share < 1:
            raise InputError(f"share must be above 0 and below 1, such as 0.2; got {self.share}")
        if self.share is not None and self.split in (None, FORWARD, "last", "last-basket", "random-one"):
            raise InputError(
                f"share={self.share} requires the split time, random, cold-users or cold-items; "
                f"got {self.split or 'the default split'}"
            )
        if invalid_shares := [share for share in self.unexpected if not 0 < share <= 1]:
            raise InputError(f"unexpected must be a share of the list, above 0 and at most 1; got {invalid_shares[0]}")
        if self.unexpected and (self.candidates or not {"rules", "hybrid"} & set(self.models)):
            raise InputError(
                f"unexpected={self.unexpected} requires a full ranking and the model rules or hybrid; "
                f"got candidates={self.candidates}, models={self.models}"
            )

    @property
    def merchandising(self) -> dict[str, dict[str, Any]]:
        """The options of `recommend` for each further row of a learned model, by the row's label."""
        rows: dict[str, dict[str, Any]] = {"capped": {"max_per": self.max_per}} if self.max_per else {}
        rows |= {f"diversity {weight:g}": {"diversity": weight} for weight in self.diversity}
        return rows | ({"boosted": {"boost": self.boost}} if self.boost else {})

    @property
    def n(self) -> int:
        """The length of the longest evaluated list."""
        return max(self.cutoffs)

    @property
    def test_share(self) -> float:
        """The share that the split holds out, with its default."""
        return self.share or 0.2


def _check_names(parameter: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise `InputError`, naming `parameter`, for the first of `names` that is not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            hint = format_suggestion(str(name), valid_names) or f"; choose from {', '.join(valid_names)}"
            raise InputError(f"unknown {parameter} {name!r}{hint}")
