"""Attribute values that stand in for a missing one, and so are never a reason."""

import re

_PUNCTUATION = ".,-–—_*~?\"'&/\\()[]{}<>#: \t"
_FIELD = r"(?:artist|author|composer|performer|actor|director|writer|brand|publisher|genre|category|title)s?"
_PLACEHOLDER = re.compile(
    rf"""
      (?:various|multiple|unknown|no)[ ]{_FIELD}(?:[ ]listed|[ ]-[ ].*)?
    | (?:{_FIELD}[ ])?(?:unknown|(?:not|none)[ ](?:provided|available|applicable|specified|listed|known|given|set))
      (?:[ ]\(na)?
    | various | anonymous | unspecified | undefined | uncategori[sz]ed | unbranded
    | n/a | n\.a | na | nan | nat | none | null | tbd | tba
    | div/0! | value! | ref! | num!
    """,
    re.VERBOSE,
)


def is_placeholder(text: str) -> bool:
    """Return whether the attribute value `text` marks a missing value, as `Various Artists`, `N/A` and `.` do."""
    normalized = " ".join(text.casefold().replace("_", " ").split()).strip(_PUNCTUATION)
    return not normalized or text == "\\N" or _PLACEHOLDER.fullmatch(normalized) is not None
