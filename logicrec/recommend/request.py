"""The options of a request. The Python keywords, the command-line flags and the HTTP schema derive from `Request`.

`logicrec --help` imports this module, so it imports only the standard library at run time.
"""

# ruff: noqa: RUF009 (`define_option` returns a dataclass field, not a shared default value)
from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Literal, NamedTuple

if TYPE_CHECKING:
    from logicrec.logic.formula import Formula
    from logicrec.recommend.filters import Goal

OptionKind = Literal["text", "integer", "number", "boolean", "ids", "item_ids", "pairs", "history"]
OptionGroup = Literal["user", "context", "common", "list"]
PLACEMENTS = ("trending", "new-arrivals", "buy-again")


class RequestOption(NamedTuple):
    """How one field of `Request` appears on the command line and in HTTP requests."""

    default: Any
    kind: OptionKind
    """Selects the parser. As a flag, `ids` is repeated, `item_ids` is a file, and `pairs` repeats `NAME=VALUE`."""
    help: str
    """The text in `--help`."""
    description: str = ""
    """The text in `openapi.json`, if it differs from `help`."""
    group: OptionGroup = "list"
    """Batches take no option of the group `user`, and `explain` and `export` none of the group `list`."""
    metavar: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    max_length: int = 1_000
    """The longest `text` value that the server accepts."""


def define_option(default: Any, kind: OptionKind, help: str, **attributes: Any) -> Any:
    """Return a dataclass field for `Request`. The arguments are the fields of `RequestOption`."""
    return field(default=default, metadata={"option": RequestOption(default, kind, help, **attributes)})


@dataclass(slots=True)
class Request:
    """The options of one request, which `Recommender.recommend` documents. Each field is a keyword of that method."""

    user: object = define_option(None, "text", "A user whom the model knows.", group="user", metavar="ID")
    n: int = define_option(
        10, "integer", "The length of each list.", description="The length of the list.", group="common", minimum=1
    )
    _: KW_ONLY
    target: object = define_option(
        None,
        "text",
        "The domain to recommend in.  [default: each one]",
        description="likeMusic/2 or music. Needed if the model has several.",
        group="common",
        metavar="NAME/2",
    )
    history: Any = define_option(
        None,
        "history",
        "A table of items, with ratings, times or domains if known.",
        description="Ratings to use in place of the user's, or for someone new.",
        group="user",
        metavar="FILE",
    )
    query: Formula | str | None = define_option(
        None,
        "text",
        "A history as a formula: 'Pos(u,a) | Neg(u,b) -> ?'.",
        description="A history as a formula of Pos and Neg.",
        group="user",
        metavar="FORMULA",
        max_length=4_000,
    )
    context: Mapping[str, object] | None = define_option(
        None,
        "pairs",
        "A fact about the user or the moment.",
        description="Facts about the user or the moment.",
        group="context",
        metavar="NAME=VALUE",
    )
    where: str | Goal | None = define_option(
        None,
        "text",
        "Only items I for which this holds: 'musicGenre(I,jazz), \\+soldOut(I)'.",
        description="A goal on the item I: musicGenre(I,jazz).",
        metavar="GOAL",
    )
    allow: Iterable[object] | None = define_option(
        None,
        "item_ids",
        "Only the items in this file, one id a line or a table.",
        description="Only these items.",
        metavar="FILE",
    )
    deny: Iterable[object] | None = define_option(
        None, "item_ids", "None of the items in this file.", description="None of these items.", metavar="FILE"
    )
    include_seen: bool = define_option(False, "boolean", "Also items that the user has rated.")
    unexpected: float = define_option(
        0.0,
        "number",
        "Give this share of each list to what only other domains suggest.",
        description="The share of the list for what only other domains suggest.",
        metavar="SHARE",
        minimum=0,
        maximum=1,
    )
    basket: Iterable[object] | None = define_option(
        None, "ids", "List add-ons for a cart with these items.", description="The items of a cart.", metavar="ID ..."
    )
    placement: str | None = define_option(
        None, "text", f"List only one of these: {', '.join(PLACEMENTS)}.", metavar="NAME"
    )
    fallback: bool = define_option(False, "boolean", "Give an unknown user a new visitor's list, labelled as such.")
    max_per: Mapping[str, object] | None = define_option(
        None, "pairs", "At most K items with one value of the attribute NAME.", metavar="NAME=K"
    )
    diversity: float = define_option(
        0.0,
        "number",
        "How strongly to demote items that resemble those above them.",
        metavar="WEIGHT",
        minimum=0,
        maximum=1,
    )
    boost: Mapping[str, object] | None = define_option(
        None,
        "pairs",
        "Rank items by their probability times X: genre:Jazz=1.5, or item:ID=2.",
        metavar="NAME:VALUE=X",
    )
    explain: bool = define_option(True, "boolean", "Whether to give reasons.")


OPTIONS: dict[str, RequestOption] = {entry.name: entry.metadata["option"] for entry in fields(Request)}


def list_options(*selectors: OptionKind | OptionGroup) -> list[str]:
    """Return the names of the options whose kind or group is one of `selectors`, in the order of `Request`."""
    return [name for name, option in OPTIONS.items() if option.kind in selectors or option.group in selectors]


BATCH_OPTIONS = list_options("context", "common", "list")
EXPLAIN_OPTIONS = list_options("user", "context", "common")
SIMILAR_OPTIONS = ["target", "n", "context", "where", "allow", "deny", "max_per", "diversity", "boost", "explain"]
SIMILAR_KINDS = ("also-bought", "alternatives")


def build_request(allowed_names: Collection[str], **options: Any) -> Request:
    """Return a `Request` with `options`, or raise `TypeError` for a keyword that is not in `allowed_names`."""
    if unexpected_names := sorted(options.keys() - allowed_names):
        raise TypeError(f"got an unexpected keyword argument {unexpected_names[0]!r}")
    return Request(**options)


def expand_request[**Fields, Result](
    request_type: Callable[Fields, Request],
) -> Callable[[Callable[[Any, Request], Result]], Callable[Concatenate[Any, Fields], Result]]:
    """Return a decorator that makes a method of one `Request` take the fields of `request_type` as its parameters.

    Type checkers, `help()` and `inspect.signature` all see these parameters.
    """

    def decorate(method: Callable[[Any, Request], Result]) -> Callable[Concatenate[Any, Fields], Result]:
        @wraps(method)
        def call_method(self: Any, /, *arguments: Fields.args, **keywords: Fields.kwargs) -> Result:
            return method(self, request_type(*arguments, **keywords))

        signature = inspect.signature(method)
        parameters = [signature.parameters["self"], *inspect.signature(request_type).parameters.values()]
        vars(call_method)["__signature__"] = signature.replace(parameters=parameters)
        return call_method

    return decorate
