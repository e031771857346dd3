"""The conventional names of event types, and the role that each type gets by default.

A *kind* is a class of names with one meaning, such as `purchase` for `order`, `transaction` and `bought`. A *role*
says how a type is used: positive events become likes, while evidence and negative events are only read by rules.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.logic.settings import EVIDENCE, NEGATIVE, POSITIVE
from logicrec.tables.headers import normalize_name
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import quote_cell

PURCHASE, RETURN, REFUND, RATING, INTERACTION = "purchase", "return", "refund", "rating", "interaction"
"""The types of the rows of a log that has no event column."""

# The first pattern that matches a word of the name decides, so `order_cancelled` is a return and not a purchase.
_KIND_PATTERNS = {
    "return": r"return(s|ed)?|refund(s|ed)?|cancel(s|l?ed|lation)?|chargeback|void(ed)?",
    "dislike": r"dislike[sd]?|thumbs?down|downvoted?|hated?|notinterested|negative",
    "removal": r"remov(e|ed|al)(from\w+)?|deleted?|skip(ped)?|hid(e|den)|dismiss(ed)?|block(ed)?|report(ed)?|failed"
    r"|declined|rejected|not?",
    "impression": r"impressions?|exposure|shown|display(ed)?|viewitemlist|listviewed|search(ed)?",
    "view": r"(page|detail|product|item)?view(s|ed)?|i?pv|click(s|ed|out|through)?|clk|visit(s|ed)?|open(ed)?"
    r"|browsed?|details?|select(ed)?|tap(ped)?|seen",
    "cart": r"(add(ed)?(to)?)?(cart|basket|bag|wishlist|watchlist)(s|ed|add)?|atc|wish|added|(begin|start|initiate)"
    r"checkout|abandon(ed)?|\w*(payment|shipping|address|contact)info\w*"
    r"|(started|began|initiated)(checkout|payment|order|purchase)"
    r"|(checkout|payment|order|purchase)(start|begin|initiate|attempt|progress|step|option|intent)\w*",
    "fulfilment": r"shipped|delivered|fulfill?ed|dispatched|orderupdated",
    "purchase": r"purchase[sd]?|buys?|bought|order(s|ed)?|transactions?|checkout|sales?|sold|paid|pay(ment)?"
    r"|conversion|booking|booked|rent(al|ed)?|borrow(ed)?",
    "endorsement": r"like[sd]?|loved?|star(s|red)?|bookmark(s|ed)?|fav(e|s|ou?rite[sd]?)?|saved?|collect(ed)?"
    r"|thumbs?up|upvoted?|pin(ned)?|heart|positive",
    "rating": r"rated?|ratings?|review(s|ed)?",
    "engagement": r"comment(s|ed)?|share[sd]?|follow(s|ed)?|subscribed?|download(s|ed)?|install(ed)?|repl(y|ied)"
    r"|repost|retweet|apply|applied",
    "consumption": r"play(s|ed)?|watch(ed)?|read|listen(s|ed)?|stream(s|ed)?|scrobbled?|finish(ed)?|completed?",
}
_NEGATIVE_KINDS = ("return", "dislike", "removal", "undo")
_STRENGTH = {
    **{"purchase": 0, "endorsement": 0, "fulfilment": 1, "cart": 2},
    **{"engagement": 3, "consumption": 4, "view": 5, "impression": 6},
}
"""The rank of each kind, the strongest first."""


def classify_event(name: str) -> str | None:
    """Return the kind of the event type `name`, such as `cart` for `Add to cart`, or `None` if it is unknown."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for candidates in (["".join(words)], words):
        for kind, pattern in _KIND_PATTERNS.items():
            if any(re.fullmatch(pattern, word) for word in candidates):
                return kind
    is_undo = any(word.startswith("un") and classify_event(word[2:]) for word in words)
    return "undo" if is_undo else None


def is_rejection(negative_name: str) -> bool:
    """Return whether the negative event type `negative_name` rejects its item: `dislike` does, `skip` does not."""
    is_hiding = re.search("hid|dismiss|block|report", negative_name.lower()) is not None
    return is_hiding or classify_event(negative_name) not in ("removal", "undo")


def can_cancel(negative_name: str, positive_name: str) -> bool:
    """Return whether an event of the type `negative_name` withdraws an earlier one of the type `positive_name`.

    A return cancels a purchase, a dislike cancels a like or a bookmark, and `unstar` or `remove_star` cancels `star`.
    """
    negative_kind, positive_kind = classify_event(negative_name), classify_event(positive_name)
    if negative_kind == "return":
        return positive_kind in ("purchase", "fulfilment", None)
    if negative_kind == "dislike":
        return positive_kind == "endorsement"
    undone_name, count = re.subn("^(un|removed?(from)?|deleted?)|(removed|deleted)$", "", normalize_name(negative_name))
    if classify_event(undone_name) is None and positive_kind in ("purchase", "endorsement"):
        return False  # `product_removed` names no action, so it does not undo `product_purchased`.
    return bool(count and undone_name) and undone_name in normalize_name(positive_name)


def get_event_key(name: str) -> str:
    """Return the key under which spellings of an event type are one type, as `Add to cart` and `add_to_cart` are."""
    return name if re.fullmatch(r"[-+\d.]+", name) else normalize_name(name) or name


def assign_roles(
    names: Sequence[str],
    options: ImportOptions,
    stored_roles: Mapping[str, str] | None,
    implied_names: Collection[str],
    has_ratings: bool,
    source: str,
) -> dict[str, str]:
    """Return the role of each of the event types `names`, and warn of the names that are not recognized.

    Args:
        names: The event types in the tables.
        options: `positive_events` replaces the default positive types, and `negative_events` adds negative ones.
        stored_roles: The roles that an existing domain has, which are kept; `None` for a new domain. A type that is
            new to an existing domain is positive only if it is of the strongest kind, such as a purchase or a like.
        implied_names: The types that tables without an event column imply, which are positive.
        has_ratings: Whether the events carry ratings, which makes a type such as `rate` positive.
        source: The file name for messages.

    Raises:
        InputError: If a flag names a type that a new domain lacks or contradicts `stored_roles`, or if a new domain
            has no type that can be positive.
    """
    requested = _get_requested_roles(options, stored_roles)
    fixed = dict.fromkeys(implied_names, POSITIVE) | requested
    fixed |= {get_event_key(name): role for name, role in (stored_roles or {}).items()}
    kinds = {name: classify_event(name) for name in names if get_event_key(name) not in fixed}
    strength = _STRENGTH | {"rating": 0 if has_ratings else _STRENGTH["engagement"]}
    ranks = {name: strength[kind] for name, kind in kinds.items() if kind in strength}
    if any(classify_event(name) == "purchase" and not _is_checkout(name) for name in (*names, *(stored_roles or ()))):
        # Beside a purchase, a checkout is the step before it.
        ranks |= {name: _STRENGTH["cart"] for name in ranks if _is_checkout(name)}
    is_new = stored_roles is None
    positive_rank = (
        -1 if options.positive_events else min(ranks.values(), default=0) if is_new and not implied_names else 0
    )
    roles = {
        name: fixed.get(get_event_key(name))
        or (NEGATIVE if kinds[name] in _NEGATIVE_KINDS else POSITIVE if ranks.get(name) == positive_rank else EVIDENCE)
        for name in names
    }
    if is_new and options.positive_events and POSITIVE not in roles.values():
        name = options.positive_events[0]
        hint = format_suggestion(name, names) or f"; the types are {_format_names(names)}"
        raise InputError(f"--positive-events names {name!r}, which no row has{hint}", source)
    unknown_names = [name for name, kind in kinds.items() if kind is None]
    if positive_rank == _STRENGTH["impression"] and unknown_names:
        # Any other event is more likely the positive one than an impression is.
        roles = {name: EVIDENCE if name in ranks else role for name, role in roles.items()}
    if is_new and names and POSITIVE not in roles.values():
        if len(unknown_names) != 1:
            raise InputError(
                f"none of the event types {_format_names(names)} is recognized as positive; name those that count as"
                " a like with --positive-events, or leave the column out with --ignore",
                source,
            )
        roles[unknown_names.pop()] = POSITIVE
    if unknown_names and not options.positive_events:
        emit_warning(
            f"{source}: unknown event types are kept as evidence and are not likes: {_format_names(unknown_names)};"
            " change that with --positive-events or --negative-events"
        )
    return roles


def _is_checkout(name: str) -> bool:
    """Return whether the event type `name` is a checkout that its name does not call completed."""
    return re.search("checkout(?!complete)", key := normalize_name(name)) is not None and "complete" not in key


def _get_requested_roles(options: ImportOptions, stored_roles: Mapping[str, str] | None) -> dict[str, str]:
    """Return the roles that the flags request, by event key, and check them against `stored_roles`."""
    stored = {get_event_key(name): role for name, role in (stored_roles or {}).items()}
    requested: dict[str, str] = {}
    for role, flag_names in ((POSITIVE, options.positive_events), (NEGATIVE, options.negative_events)):
        for name in flag_names:
            key = get_event_key(name)
            if requested.setdefault(key, role) != role:
                raise InputError(f"{name!r} is in both --positive-events and --negative-events")
            if stored.get(key, role) != role:
                raise InputError(f"--{role}-events names {name!r}, which was imported as {stored[key]}; import again")
    return requested


def _format_names(names: Iterable[str]) -> str:
    """Return the first ten of `names`, quoted and joined by commas, and the count of the rest."""
    quoted_names = list(map(quote_cell, names))
    return ", ".join(quoted_names[:10]) + (f" and {len(quoted_names) - 10} more" if len(quoted_names) > 10 else "")
