"""Rendering lists and explanations as plain text for a terminal."""

from collections.abc import Iterator, Sequence
from typing import SupportsFloat

from logicrec.explain.results import Reason, ScoredItem, Veto

_MAX_REASONS, _MAX_FACTS, _TITLE_WIDTH = 3, 12, 60


def format_percent(probability: float) -> str:
    """Return `probability` as a percentage with one decimal, or with two significant digits if it is under 1%."""
    return f"{probability:.1%}" if probability >= 0.00995 or probability == 0 else f"{100 * probability:.2g}%"


def format_share(share: float) -> str:
    """Return a reason's `share` as an integer percentage, or as `<1%`."""
    return "<1%" if share < 0.005 else f"{share:.0%}"


def format_caption(user_id: str | None, domain: str, items: Sequence[ScoredItem]) -> str:
    """Return the heading of a list, such as `music for ann`, which also says if `items` is empty."""
    return f"{domain} for {'someone new' if user_id is None else user_id}" + ("" if items else ": no item passes")


def select_main_reasons(item: ScoredItem) -> Sequence[Reason]:
    """Return the reasons that a list shows: up to three with a share of at least 5%, or else the strongest."""
    return [reason for reason in item.reasons[:_MAX_REASONS] if reason.share >= 0.05] or item.reasons[:1]


def summarize_reasons(reasons: Sequence[Reason]) -> tuple[str, str]:
    """Return the formatted total share and a label, such as `2 weaker reasons`, for `reasons` that a list omits."""
    label = f"{len(reasons)} weaker reason{'s' * (len(reasons) > 1)}"
    return format_share(sum(reason.share for reason in reasons)), label


def render_list_lines(
    user_id: str | None, domain: str, items: Sequence[ScoredItem], mean_probability: SupportsFloat
) -> Iterator[str]:
    """Yield a caption, then each of `items` with its main reasons and its ratio to `mean_probability`."""
    yield _join_lines(format_caption(user_id, domain, items))
    for rank, item in enumerate(items, 1):
        yield f"{rank:2}. {_format_heading(item, float(mean_probability))}"
        yield from render_reason_lines(item, is_detailed=False)


def render_item_lines(item: ScoredItem, verdict: str, mean_probability: float) -> Iterator[str]:
    """Yield `item` with its ratio to `mean_probability`, then `verdict`, then every reason and veto with its facts."""
    yield from (_format_heading(item, mean_probability), verdict)
    yield from render_reason_lines(item, is_detailed=True)


def _format_heading(item: ScoredItem, mean_probability: float) -> str:
    """Return one line with the item's title, id, probability and ratio to `mean_probability`."""
    name = _join_lines(item.title if item.title == item.item_id else f"{item.title} [{item.item_id}]")
    lift = item.probability / mean_probability if mean_probability > 0 else 0.0
    lift_text = f"{lift:,.0f}" if lift >= 10 else f"{lift:.2g}"
    comparison = f", {lift_text}x the average" if mean_probability > 0 else ""
    return f"{name:{_TITLE_WIDTH}}  {format_percent(item.probability)}{comparison}" + ", unexpected" * item.unexpected


def render_reason_lines(item: ScoredItem, is_detailed: bool) -> Iterator[str]:
    """Yield the item's main reasons and its vetoes; if `is_detailed`, all reasons, with their rules and facts."""
    reasons = item.reasons if is_detailed else select_main_reasons(item)
    for index, reason in enumerate(reasons):
        label = "Influence: " * (reason.kind == "influence")
        yield f"    {format_share(reason.share):>4}  {label}{_join_lines(reason.text)}"
        if reason.kind != "influence" and (is_detailed or index == 0):
            yield from _render_rule_lines(reason, list(reason.facts) if is_detailed else [])
            yield from _render_factor_lines(reason, is_detailed)
    if omitted_reasons := item.reasons[len(reasons) :]:
        yield "    {:>4}  {}".format(*summarize_reasons(omitted_reasons))
    yield from (f"   x{boost.multiplier:<4.3g}  {_join_lines(boost.text)}" for boost in item.boosts)
    for veto in item.vetoes:
        yield f"   x{veto.factor:.2f}  Against it: {_join_lines(veto.text)}"
        yield from _render_rule_lines(veto, list(veto.facts)) if is_detailed else ()


def _render_factor_lines(reason: Reason, is_detailed: bool) -> Iterator[str]:
    """Yield the factors of `reason` by name on one line; if `is_detailed`, the base hazard and a line for each."""
    if is_detailed and reason.factors:
        yield f"          base hazard {reason.base_hazard:.3g}"
        yield from (f"            x{multiplier:<9.3g} {name}: {text}" for name, multiplier, text in reason.factors)
    elif reason.factors:
        yield "          " + ", ".join(f"x{multiplier:.3g} {name}" for name, multiplier, _ in reason.factors)


def _render_rule_lines(reason: Reason | Veto, facts: list[str]) -> Iterator[str]:
    """Yield the ground rule of `reason` and the first `_MAX_FACTS` of `facts`."""
    yield f"          {reason.rule}" + (f"  % the strongest of {reason.instances}" if reason.instances > 1 else "")
    yield from (f"            {fact}" for fact in facts[:_MAX_FACTS])
    if len(facts) > _MAX_FACTS:
        yield f"            and {len(facts) - _MAX_FACTS} more facts, which --format json lists"


def _join_lines(text: str) -> str:
    """Return `text` with each line break replaced by a space."""
    return " ".join(text.splitlines())
