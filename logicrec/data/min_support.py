"""The minimum support: the number of distinct users that a link between items or a rule with constants requires."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from logicrec.common.errors import InputError

if TYPE_CHECKING:
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.logic.settings import Settings

DEFAULT_MIN_SUPPORT = 2
"""With a support of 1, a list for an item that has a single rater shows that user's other ratings."""


def get_min_support(settings: Settings) -> int:
    """Return K of `option(min_support,K)` in `settings`, or `DEFAULT_MIN_SUPPORT` if the option is absent."""
    text = settings.options.get("min_support", str(DEFAULT_MIN_SUPPORT))
    if not text.isdecimal() or int(text) < 1:
        raise InputError(
            f"min_support must be a number of users, an integer of at least 1; got {text}",
            *settings.get_location("option", "min_support"),
        )
    return int(text)


def set_min_support(kb: KnowledgeBase, min_support: int | str | None) -> KnowledgeBase:
    """Return `kb` with `option(min_support,K)` set to `min_support`, or `kb` itself if that is None."""
    if min_support is None:
        return kb
    return replace(kb, settings=replace(kb.settings, options={**kb.settings.options, "min_support": str(min_support)}))
