"""Rendering lists and explanations as HTML for notebooks: no scripts, inline styles, colours that suit any theme."""

from collections.abc import Sequence
from html import escape

from logicrec.explain.render_text import (
    format_caption,
    format_percent,
    format_share,
    select_main_reasons,
    summarize_reasons,
)
from logicrec.explain.results import Reason, ScoredItem, Veto

_MAX_FACTS = 30
_REASON_COLOR, _VETO_COLOR, _MUTED_STYLE = "#6462f055", "#c9304e55", "opacity:.65"
_CELL_STYLE = "text-align:left;vertical-align:top;padding:6px 10px"


def render_list_html(user_id: str | None, domain: str, items: Sequence[ScoredItem]) -> str:
    """Return an HTML table of `items` with their probabilities and reasons, captioned with `user_id` and `domain`."""
    rows = "".join(
        _render_row(str(rank), _render_name(item), format_percent(item.probability), _render_reasons(item, False))
        for rank, item in enumerate(items, 1)
    )
    heading = _render_row("", "Item", "Chance", "Reasons", tag="th") if rows else ""
    caption = _escape_text(format_caption(user_id, domain, items))
    return _wrap_in_container(f"<b>{caption}</b><table><thead>{heading}</thead><tbody>{rows}</tbody></table>")


def render_item_html(item: ScoredItem, verdict: str = "") -> str:
    """Return HTML for `item` with its probability, the text `verdict`, and all its reasons and vetoes."""
    heading = f"{_render_name(item)} {format_percent(item.probability)}"
    return _wrap_in_container(f"{heading}<p>{_escape_text(verdict)}</p>{_render_reasons(item, True)}")


def _escape_text(text: str) -> str:
    """Escape `text` for HTML, with each `$` in its own element so that a notebook does not typeset it as math."""
    return escape(text).replace("$", "<span>$</span>")


def _wrap_in_container(content: str) -> str:
    """Return the HTML `content` in a `div` of limited width that MathJax ignores."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:70em;line-height:1.5">{content}</div>'


def _render_row(*cells: str, tag: str = "td") -> str:
    """Return an HTML table row of `cells`, which must already be escaped."""
    return "<tr>" + "".join(f'<{tag} style="{_CELL_STYLE}">{cell}</{tag}>' for cell in cells) + "</tr>"


def _render_name(item: ScoredItem) -> str:
    """Return the item's title in bold, followed by its id and its `unexpected` flag in small print."""
    notes = [item.item_id] * (item.item_id != item.title) + ["unexpected"] * item.unexpected
    return f'<b>{_escape_text(item.title)}</b> <small style="{_MUTED_STYLE}">{_escape_text(", ".join(notes))}</small>'


def _render_reasons(item: ScoredItem, is_detailed: bool) -> str:
    """Return the item's reasons and vetoes. Unless `is_detailed`, the weaker reasons are collapsed into one entry."""
    reasons = item.reasons if is_detailed else select_main_reasons(item)
    parts = [*map(_render_reason, reasons), *map(_render_reason, item.vetoes)]
    if weaker_reasons := item.reasons[len(reasons) :]:
        share_text, label = summarize_reasons(weaker_reasons)
        meter = _render_meter(share_text, sum(reason.share for reason in weaker_reasons), _REASON_COLOR)
        summary = f'<span style="{_MUTED_STYLE}">{meter}{label}</span>'
        parts.append(_render_details(summary, "".join(map(_render_reason, weaker_reasons))))
    parts += [f"<div>×{boost.multiplier:.3g} {_escape_text(boost.text)}</div>" for boost in item.boosts]
    return "".join(parts)


def _render_reason(reason: Reason | Veto) -> str:
    """Return the sentence of `reason` with a meter, as an element that expands to its rule and facts."""
    if isinstance(reason, Veto):
        summary = _render_meter(f"×{reason.factor:.2f}", 1 - reason.factor, _VETO_COLOR) + "Against it: "
    else:
        label = "Influence: " * (reason.kind == "influence")
        summary = _render_meter(format_share(reason.share), reason.share, _REASON_COLOR) + label
    lines = [reason.rule, *reason.facts[:_MAX_FACTS]]
    if len(reason.facts) > _MAX_FACTS:
        lines.append(f"and {len(reason.facts) - _MAX_FACTS} more facts")
    proof = _escape_text("\n".join(lines))
    return _render_details(
        summary + _escape_text(reason.text), f'<pre style="white-space:pre-wrap;margin:4px 0 8px 1em">{proof}</pre>'
    )


def _render_meter(label: str, fraction: float, color: str) -> str:
    """Return `label` on a small horizontal bar, of which `fraction` is filled with `color`."""
    style = "display:inline-block;width:4em;margin:1px 8px 1px 0;border-radius:4px;text-align:center"
    fill = f"linear-gradient(90deg,{color} {fraction:.0%},#8882 0)"
    return f'<span style="{style};background:{fill}">{_escape_text(label)}</span>'


def _render_details(summary: str, content: str) -> str:
    """Return a collapsed HTML `details` element. `summary` and `content` must already be escaped."""
    return f'<details><summary style="cursor:pointer">{summary}</summary>{content}</details>'
