"""The naming conventions of predicates. No other module builds or recognizes these names.

- `likeMusic/2`: the ratings of the domain `music`.
- `likeMusicTime/3`: the times of those ratings.
- `likeMusicValue/4`: with repeats, the rating of each event of a user and item whose events differ.
- `viewMusic/3`: the events of the type `view`. Further arguments hold an order, a session, a quantity or a value.
- `user_filtered_out/1`: the users that the count filters of an import removed.
- `musicTitle/2`: the titles of the ids of the type `music`.
- `musicPrice_exact/2`: the exact numbers of the binned attribute `musicPrice/2`.
- `music_in_rules/1`: the ids of the type `music` that occur only in a model's rules.
"""

import re

from logicrec.logic.constants import encode_atom
from logicrec.logic.terms import Predicate

GENERIC_TITLE = Predicate("title", 2)
"""The titles of the items of any type that has no title predicate."""
_EXACT_SUFFIX = "_exact"
"""No imported column has a predicate with this suffix, because the importer writes names in camel case."""
_RATING_VERB = re.compile(r"(?:like|rate|buy|bought|watch|view|play|click|listen)(?:s|d|ed)?_?(?=[A-Z]|(?<=_)|$)")


def get_rating_predicate(domain: str) -> Predicate:
    """Return the predicate for the ratings of `domain`: `likeMusic/2` for `music`."""
    return Predicate(f"like{domain[:1].upper()}{domain[1:]}", 2)


def get_time_predicate(rating_predicate: Predicate) -> Predicate:
    """Return the predicate for the times of `rating_predicate`: `likeMusicTime/3` for `likeMusic/2`."""
    return Predicate(f"{rating_predicate.name}Time", 3)


def get_value_predicate(rating_predicate: Predicate) -> Predicate:
    """Return the predicate for the ratings of single events: `likeMusicValue/4` for `likeMusic/2`."""
    return Predicate(f"{rating_predicate.name}Value", 4)


def make_event_predicate_name(event_word: str, domain: str) -> str:
    """Return the name for the events of `domain` of the camel-case type `event_word`: `viewMusic` for `view`.

    `Event` is appended to a word that begins the name of a rating or of a relation derived from ratings.
    """
    suffix = "Event" if event_word in ("like", "liked", "disliked", "rated") else ""
    return f"{event_word}{suffix}{domain[:1].upper()}{domain[1:]}"


def get_filtered_id_predicate(id_type: str) -> Predicate:
    """Return the predicate that lists the ids of `id_type` that the count filters of an import removed."""
    return Predicate(encode_atom(f"{id_type}_filtered_out"), 1)


def get_title_predicate(entity_type: str) -> Predicate:
    """Return the predicate for the titles of the item or user type `entity_type`: `musicTitle/2` for `music`."""
    return Predicate(f"{entity_type}Title", 2)


def get_exact_predicate(attribute: Predicate) -> Predicate:
    """Return the predicate for the exact numbers of the binned `attribute`: `musicPrice_exact/2` for `musicPrice/2`."""
    return Predicate(attribute.name + _EXACT_SUFFIX, attribute.arity)


def strip_exact_suffix(predicate: Predicate) -> Predicate:
    """Return the binned attribute whose exact numbers are in `predicate`; any other `predicate` unchanged."""
    return Predicate(predicate.name.removesuffix(_EXACT_SUFFIX), predicate.arity)


def get_named_id_predicate(id_type: str) -> Predicate:
    """Return the predicate that lists the ids of `id_type` that occur only in a model's rules."""
    return Predicate(encode_atom(f"{id_type}_in_rules"), 1)


def is_rating_name(name: str) -> bool:
    """Return whether the predicate `name` starts with a rating verb, as `likeMusic`, `bought` and `rates_film` do."""
    return _RATING_VERB.match(name) is not None


def is_title_name(name: str) -> bool:
    """Return whether the predicate `name` ends in `Title` or `title`."""
    return name.endswith(("Title", "title"))


def is_exact_name(name: str) -> bool:
    """Return whether `name` is that of a predicate from `get_exact_predicate`."""
    return name.endswith(_EXACT_SUFFIX)


def infer_item_type(rating_predicate: Predicate) -> str:
    """Return the item type that the name of `rating_predicate` implies: `music` for `likeMusic`, `item` for `likes`."""
    verb = _RATING_VERB.match(rating_predicate.name)
    stem = rating_predicate.name[verb.end() :] if verb else ""
    return stem[:1].lower() + stem[1:] or "item"
