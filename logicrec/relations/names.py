"""Building the camel-case names of derived predicates, and splitting names into words."""

import re

from logicrec.data.catalog import Attribute, Domain


def to_name_suffix(name: str) -> str:
    """Return `name` as the later part of a camel-case predicate name: `Music` in `likedMusic`."""
    identifier = re.sub(r"\W", "", name, flags=re.ASCII)
    return identifier[:1].upper() + identifier[1:]


def to_name_prefix(name: str) -> str:
    """Return `name` as the first part of a camel-case predicate name: `music` in `musicNext`."""
    identifier = to_name_suffix(name)
    return identifier[0].lower() + identifier[1:] if identifier[:1].isalpha() else f"the{identifier}"


def format_attribute_relation_name(domain: Domain, infix: str, attribute: Attribute) -> str:
    """Return the name of a relation over `attribute` of `domain`: `musicWithGenre` for `musicGenre/2` and `With`."""
    return to_name_prefix(domain.name) + infix + to_name_suffix(attribute.predicate.name.removeprefix(domain.item_type))


def split_words(name: str) -> str:
    """Return the camel-case or snake-case `name` as lower-case words."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", " ", name).lower()
