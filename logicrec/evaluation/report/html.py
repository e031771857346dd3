"""An evaluation as one HTML page, with no script and nothing to load."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle

from jinja2 import Environment, PackageLoader, StrictUndefined

from logicrec import __version__
from logicrec.evaluation.confidence_intervals import Estimate
from logicrec.evaluation.records import DomainResult, EvaluationRecord
from logicrec.evaluation.report.charts import ChartBar, ChartPoint, draw_bar_chart, draw_point_chart
from logicrec.evaluation.report.tables import (
    INTERVAL_NOTE,
    build_tables,
    describe_split,
    format_metric_name,
    list_notes,
)

_MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#7b3fb5", "#c2185b")
_BASELINE_COLOURS = ("#9a9a9a", "#e6b450", "#8fc7e8", "#d9a3c2", "#a3b86c")
_BAR_METRICS = {"accuracy": ["ndcg"], "serendipity": ["srdp", "unexpected"], "variety": ["coverage", "novelty"]}


def render_report(evaluation: EvaluationRecord) -> str:
    """Return the HTML page of `evaluation`. Names of domains and models are escaped."""
    loader = PackageLoader("logicrec.evaluation", "report")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    return environment.get_template("report.html.jinja").render(
        evaluation=evaluation,
        version=__version__,
        interval_note=INTERVAL_NOTE,
        assign_colours=_assign_colours,
        build_tables=build_tables,
        describe_split=describe_split,
        draw_charts=_draw_charts,
        list_notes=list_notes,
    )


def _assign_colours(result: DomainResult) -> dict[str, str]:
    """Return a colour for each model of `result` by name, with paler colours for the baselines."""
    palettes = cycle(_MODEL_COLOURS), cycle(_BASELINE_COLOURS)
    return {name: next(palettes[model.is_baseline]) for name, model in result.models.items()}


def _draw_charts(
    table_name: str, result: DomainResult, colours: Mapping[str, str], n: int
) -> Iterator[tuple[str, Iterable[str]]]:
    """Yield each SVG chart that goes under the table `table_name`, with the model names for its legend."""
    models = result.models
    for metric in _BAR_METRICS.get(table_name, ()):
        bars = [ChartBar(name, model.metrics[f"{metric}@{n}"], colours[name]) for name, model in models.items()]
        yield draw_bar_chart(bars, format_metric_name(f"{metric}@{n}")), ()
    if table_name == "accuracy":
        curves = {
            name: [ChartPoint(length, Estimate(value, value, value)) for length, value in enumerate(model.hit_curve, 1)]
            for name, model in models.items()
        }
        yield draw_point_chart(curves, colours, "Length of the list", "Hit ratio"), curves
    for name, model in models.items():
        if table_name == "calibration" and model.calibration:
            points = {name: [ChartPoint(part.shown, part.came_true) for part in model.calibration.bins]}
            yield draw_point_chart(points, colours, "Probability shown", "Share that came true", diagonal=True), points
        if table_name == "reasons" and model.reasons and model.reasons.tested:
            bars = [
                ChartBar("first reason deleted", model.reasons.reason, colours[name]),
                ChartBar("random facts deleted", model.reasons.random, _BASELINE_COLOURS[0]),
            ]
            yield draw_bar_chart(bars, f"Share of items that leave the top {n}"), [name]
