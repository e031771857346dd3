"""Tables 2 and 3 and figures 4 to 6 of the logic-query paper, for any data set."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import cycle
from statistics import fmean, stdev
from typing import Any

from logicrec.common.errors import InputError, LimitError, emit_warning
from logicrec.evaluation.baselines.tuning import BASELINES
from logicrec.evaluation.paper.published import get_published_metrics
from logicrec.evaluation.paper.run_cache import RunCache, RunResult
from logicrec.evaluation.protocols.leave_one_out import METRICS

_COLOURS = ("#0072b2", "#d55e00", "#009e73")
_LEFT, _RIGHT, _TOP, _BOTTOM, _TICKS = 80, 450, 20, 270, 4


_ABLATIONS = {"NLQ4Rec-q": "paper-q", "NLQ4Rec-e": "paper-e", "NLQ4Rec-p": "paper-p", "NLQ4Rec": "paper"}
_SWEEPS: dict[str, tuple[str, Sequence[float], Mapping[str, dict[str, int]]]] = {
    "figure4": ("dimension", (32, 64, 96, 128), {f"l = {count}": {"layers": count} for count in (1, 2, 3)}),
    "figure5": ("history", (2, 4, 6, 8, 10), {"NLQ4Rec": {}}),
    "figure6": ("rule_weight", (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2), {"NLQ4Rec": {}}),
}
ResultsByModel = dict[str, list[RunResult]]


def reproduce_paper(runs: RunCache, parts: Sequence[str], data_set: str | None = None) -> Iterator[str]:
    """Run each of `parts`, such as `table2` or `figure4`, and yield it as Markdown.

    The files are written to the parent of `runs.directory`. With `data_set`, the tables also show the published
    metrics.

    Raises:
        InputError: If that parent holds files of something else.
    """
    output_directory, published_metrics = runs.directory.parent, get_published_metrics(data_set) if data_set else {}
    if output_directory.exists() and not runs.directory.is_dir() and any(output_directory.iterdir()):
        raise InputError("the output directory holds other files; choose a new or an empty one", output_directory)
    runs.directory.mkdir(parents=True, exist_ok=True)
    settings = {part: _list_networks(part) for part in parts}
    # All parts train together, which keeps every job busy.
    results = runs.run_networks({f"{part} {name}": row for part in parts for name, row in settings[part].items()})
    for part in parts:
        rows = {name: results[f"{part} {name}"] for name in settings[part]}
        if part == "table2":
            rows = _run_baselines(runs) | rows
            text = _format_table(
                rows, {name: row for name, row in published_metrics.items() if not name.startswith("NLQ4Rec-")}
            )
        elif part == "table3":
            text = _format_table(rows, {name: row for name, row in published_metrics.items() if name in _ABLATIONS})
        else:
            text, svg = _format_table(rows, {}), _draw_sweep(rows, *_SWEEPS[part])
            (output_directory / f"{part}.svg").write_text(svg, "utf-8")
        text = f"## {part[:-1].capitalize()} {part[-1]}\n\n{text}"
        (output_directory / f"{part}.md").write_text(text, "utf-8")
        yield text


def _run_baselines(runs: RunCache) -> ResultsByModel:
    """Return the results of each of `BASELINES`. One that raises `LimitError` is omitted with a warning."""
    rows = {}
    for name in BASELINES:
        try:
            rows[f"logicrec {name}"] = runs.run_baseline(name)
        except LimitError as error:
            emit_warning(f"the baseline {name} is left out: {error}")
    return rows


def _list_networks(part: str) -> dict[str, dict[str, Any]]:
    """Return the preset and the changed settings of each trained row of `part`."""
    if part == "table2":
        return {"logicrec default network": {"preset": "default"}, "NLQ4Rec": {"preset": "paper"}}
    if part == "table3":
        return {name: {"preset": preset} for name, preset in _ABLATIONS.items()}
    setting, values, lines = _SWEEPS[part]
    return {
        _format_point(line, setting, value): {"preset": "paper", **fixed, setting: value}
        for line, fixed in lines.items()
        for value in values
    }


def _format_point(line: str, setting: str, value: float) -> str:
    """Return the row name of the model `line` with the hyperparameter `setting` at `value`."""
    return f"{line}, {setting} {value:g}"


def _draw_sweep(
    rows: ResultsByModel, setting: str, values: Sequence[float], lines: Mapping[str, dict[str, int]]
) -> str:
    """Return a chart of mean NDCG@10 against the `values` of `setting`, with one curve for each of `lines`."""
    curves = {
        line: [fmean(result["N@10"] for result in rows[_format_point(line, setting, value)]) for value in values]
        for line in lines
    }
    return draw_line_chart(curves, [f"{value:g}" for value in values], setting, "NDCG@10")


def _format_table(measured: ResultsByModel, published_metrics: Mapping[str, Sequence[float]]) -> str:
    """Return a Markdown table of `published_metrics`, then the mean and standard deviation of `measured`."""
    lines = [["Model", *METRICS, "Source"], ["---"] * (len(METRICS) + 2)]
    lines += [[name, *(f"{figure:.4f}" for figure in row), "as published"] for name, row in published_metrics.items()]
    for name, results in measured.items():
        columns = ([result[metric] for result in results] for metric in METRICS)
        cells = [f"{fmean(column):.4f}" + (f" ± {stdev(column):.4f}" if column[1:] else "") for column in columns]
        lines.append([name, *cells, _describe_runs(results)])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _describe_runs(results: Sequence[RunResult]) -> str:
    """Return the seed count and best epochs of `results`, and whether anything but validation ended their training."""
    records = [result["training"] for result in results if "training" in result]
    notes = [f"measured, {len(results)} seed{'s' * (len(results) > 1)}"]
    if records:
        notes.append("epoch " + ", ".join(f"{record['best_epoch']} of {len(record['epochs'])}" for record in records))
    if any(record["stopped"] != "validation" for record in records):
        notes.append("cut short by a limit")
    return "; ".join(notes)


def draw_line_chart(curves: Mapping[str, Sequence[float]], labels: Sequence[str], x_title: str, y_title: str) -> str:
    """Return an SVG document with a line for each of `curves`, which have one value for each of the evenly spaced
    `labels`.
    """
    low, high = min(map(min, curves.values())) - 0.005, max(map(max, curves.values())) + 0.005
    xs = [round(_LEFT + (_RIGHT - _LEFT) * (index + 0.5) / len(labels)) for index in range(len(labels))]

    def scale_y(value: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low))

    def draw_text(x: int, y: int, content: str, style: str = "") -> str:
        return f'<text x="{x}" y="{y}" {style}>{escape(content)}</text>'

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        draw_text((_LEFT + _RIGHT) // 2, _BOTTOM + 42, x_title),
    ]
    shapes.append(draw_text(-(_TOP + _BOTTOM) // 2, 20, y_title, 'transform="rotate(-90)"'))
    shapes += [draw_text(x, _BOTTOM + 20, label) for x, label in zip(xs, labels, strict=True)]
    for value in (low + (high - low) * tick / _TICKS for tick in range(_TICKS + 1)):
        shapes.append(f'<path d="M{_LEFT} {scale_y(value)}H{_RIGHT}" stroke="#ddd"/>')
        shapes.append(draw_text(_LEFT - 24, scale_y(value) + 4, f"{value:.3f}"))
    for row, ((name, values), colour) in enumerate(zip(curves.items(), cycle(_COLOURS))):
        points = list(zip(xs, map(scale_y, values), strict=True))
        path = " ".join(f"{x},{y}" for x, y in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in points]
        shapes.append(draw_text(_RIGHT + 45, _TOP + 20 * (row + 1), name, f'fill="{colour}"'))
    style = 'width="540" height="325" font-family="sans-serif" font-size="13" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *shapes, "</svg>\n"])
