"""An evaluation's tables, which the terminal and the report both show."""

from collections.abc import Iterator
from textwrap import wrap
from typing import NamedTuple

from logicrec.evaluation.confidence_intervals import Estimate
from logicrec.evaluation.protocols.reason_ablation import AblationResult
from logicrec.evaluation.records import DomainResult, EvaluationRecord, ModelResult

_METRICS = {
    "ndcg": ("NDCG", ".4f"),
    "hit": ("Hit ratio", ".4f"),
    "srdp": ("SRDP", ".4f"),
    "unexpected": ("Unexpected", ".2f"),
    "coverage": ("Coverage", ".1%"),
    "novelty": ("Novelty", ".2f"),
}
INTERVAL_NOTE = "± and brackets give 95% confidence intervals over users."


class ReportTable(NamedTuple):
    """A table of formatted cells, with a title and a paragraph that defines its metrics."""

    title: str
    description: str
    rows: list[list[str]]
    """The first is the header."""


def format_metric_name(metric: str) -> str:
    """Return the heading of a metric key, such as `NDCG@10` for `ndcg@10`."""
    name, _, n = metric.partition("@")
    return f"{_METRICS[name][0]}@{n}"


def describe_split(result: DomainResult) -> str:
    """Return two sentences that state the split of `result`, and how many likes and users it tests."""
    return (
        f"{result.split[0].upper()}{result.split[1:]}. "
        f"{result.likes:,} likes of {result.users:,} users are ranked {result.ranking}."
    )


def list_notes(result: DomainResult) -> list[str]:
    """Return the notes under a domain's tables: partial models, caveats of the split, and tuned settings."""
    models = result.models.values()
    tuned = [
        f"Settings of {model.name}: {', '.join(f'{name} {value}' for name, value in model.settings.items())}."
        for model in models
        if model.settings
    ]
    partial = [f"A time limit or Ctrl-C cut {model.name} short, so it is partial." for model in models if model.partial]
    return [*partial, *result.notes, *(line.replace("_", " ") for line in tuned)]


def _format_with_margin(estimate: Estimate, number_format: str) -> str:
    """Return `estimate` as `value ±margin`."""
    return f"{estimate.value:{number_format}} ±{estimate.margin:{number_format}}"


def _format_with_interval(estimate: Estimate, number_format: str) -> str:
    """Return `estimate` as `value [low, high]`."""
    return f"{estimate.value:{number_format}} [{estimate.low:{number_format}}, {estimate.high:{number_format}}]"


def _build_metric_rows(models: list[ModelResult], *names: str) -> list[list[str]]:
    """Return a header and a row per model for the metrics `names` at every cutoff; empty if none was measured."""
    formats = {metric: _METRICS[name][1] for metric in models[0].metrics if (name := metric.partition("@")[0]) in names}
    rows = [
        [
            model.name,
            *(_format_with_margin(model.metrics[metric], number_format) for metric, number_format in formats.items()),
        ]
        for model in models
    ]
    return [["Model", *map(format_metric_name, formats)], *rows] if formats else []


def _build_fold_rows(result: DomainResult) -> list[list[str]]:
    if len(result.folds) < 2:
        return []
    rows = [
        [fold.cutoff, f"{fold.users:,}", *(f"{model.fold_ndcg[index]:.4f}" for model in result.models.values())]
        for index, fold in enumerate(result.folds)
    ]
    return [["Cutoff", "Users", *result.models], *rows]


def build_tables(evaluation: EvaluationRecord, result: DomainResult) -> dict[str, ReportTable]:
    """Return the tables of the domain `result` that have at least one row, by name, in the order of the report."""
    models, n = list(result.models.values()), evaluation.n
    gains = [
        [model.name, _format_with_interval(model.gain, "+.4f"), _describe_gain(model.gain)]
        for model in models
        if model.gain
    ]
    calibrated = [
        [model.name, _format_with_interval(calibration.ratio, ".2f"), f"{calibration.error:.0%}"]
        for model in models
        if (calibration := model.calibration)
    ]
    deleted = [[model.name, *_format_ablation(model.reasons)] for model in models if model.reasons]
    event = "the item is the user's next like, given that this like is an item that someone has already rated"
    if result.horizon:
        event = f"the user likes the item within the {result.horizon:g}-day horizon; users who do not return count too"
    all_tables = {
        "accuracy": ReportTable("Accuracy", "", _build_metric_rows(models, "ndcg", "hit")),
        "folds": ReportTable(f"NDCG@{n} by cutoff", "", _build_fold_rows(result)),
        "gain": ReportTable(
            f"Against the best baseline, {result.best_baseline}",
            "",
            [["Model", f"Gain in NDCG@{n}", "Verdict"], *gains],
        ),
        "serendipity": ReportTable(
            "Serendipity",
            f"Unexpected items are those that the list of {evaluation.primitives[0]} lacks, and SRDP is the share of "
            "them that the user liked.",
            _build_metric_rows(models, "srdp", "unexpected"),
        ),
        "variety": ReportTable(
            "Variety",
            "Coverage is the share of the items that are in some list. Novelty is their rarity, in bits.",
            _build_metric_rows(models, "coverage", "novelty"),
        ),
        "calibration": ReportTable(
            "Calibration",
            f"A probability is the chance that {event}. "
            "A ratio of 1 is right; below 1, the probabilities are too high.",
            [["Model", "Came true / promised", "Error by bins"], *calibrated],
        ),
        "reasons": ReportTable(
            "Reasons",
            f"How often an item leaves the top {n} when the user's own facts in its first reason are deleted, and when "
            "as many random ones are. A reason without such facts is not tested. Where it names all of them, random "
            "deletion has no choice.",
            [["Model", "Tested", "No choice", "Reason deleted", "Random deleted", "Difference"], *deleted],
        ),
    }
    return {name: table for name, table in all_tables.items() if table.rows[1:]}


def _format_ablation(ablation: AblationResult) -> list[str]:
    """Return the table cells of `ablation`: two counts, then the reason, random and difference estimates."""
    shares = (
        _format_with_interval(estimate, ".0%") if ablation.tested else "-"
        for estimate in (ablation.reason, ablation.random, ablation.difference)
    )
    return [f"{ablation.tested:,} of {ablation.sampled:,}", f"{ablation.without_choice:,}", *shares]


def _describe_gain(gain: Estimate) -> str:
    """Return `better` or `worse` if the interval of `gain` excludes 0, and else `no clear difference`."""
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"


def render_text_lines(evaluation: EvaluationRecord) -> Iterator[str]:
    """Yield the lines of `evaluation` as aligned plain text."""
    for result in evaluation.domains.values():
        yield from [result.domain, "=" * len(result.domain), *wrap(describe_split(result), 110), ""]
        for table in build_tables(evaluation, result).values():
            widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
            yield from wrap(f"{table.title}. {table.description}", 110) if table.description else [table.title]
            for name, *cells in table.rows:
                yield "  " + "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            yield ""
        yield from [*list_notes(result), ""]
    yield INTERVAL_NOTE
