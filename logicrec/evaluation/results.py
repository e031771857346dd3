"""The result type of `evaluate`, and its conversion to JSON, a DataFrame, text and HTML."""

from __future__ import annotations

import json
from dataclasses import asdict
from os import PathLike
from typing import TYPE_CHECKING, Any

from logicrec.evaluation.records import EvaluationRecord
from logicrec.evaluation.report.html import render_report
from logicrec.evaluation.report.tables import render_text_lines
from logicrec.storage.atomic_directory import replace_file

if TYPE_CHECKING:
    from pandas import DataFrame


class Evaluation(EvaluationRecord):
    """`evaluation["music"]["rules"].metrics["ndcg@10"]` is an `Estimate`, with `value`, `low` and `high`."""

    def to_json(self) -> dict[str, Any]:
        """Return all results as JSON-compatible values, with None for an infinite end of an interval."""
        # JSON has no infinity, which ends an interval of a single user.
        return dict(json.loads(json.dumps(asdict(self)), parse_constant=lambda _: None))

    def to_frame(self) -> DataFrame:
        """Return a DataFrame with the columns `domain`, `model`, `metric`, `value`, `low` and `high`."""
        from pandas import DataFrame

        return DataFrame(
            {"domain": domain.domain, "model": model.name, "metric": metric, **asdict(estimate)}
            for domain in self.domains.values()
            for model in domain.models.values()
            for metric, estimate in model.metrics.items()
        )

    def __str__(self) -> str:
        return "\n".join(render_text_lines(self))

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write the tables and charts to `path` atomically, as one HTML file that loads nothing else."""
        with replace_file(path) as temporary:
            temporary.write_text(render_report(self), "utf-8")
