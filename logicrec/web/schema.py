"""The pydantic models of requests and responses. Their names, fields and docstrings are part of `openapi.json`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, create_model, model_validator

from logicrec.recommend.request import EXPLAIN_OPTIONS, OPTIONS, SIMILAR_OPTIONS, list_options

MAX_HISTORY_LENGTH, MAX_PAIR_COUNT = 5_000, 1_000
Text = Annotated[str, Field(max_length=1_000)]


class _StrictModel(BaseModel):
    # Ids are text, so 7 is "7". Unknown fields are errors, so that a misspelt filter is not ignored.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Rated(_StrictModel):
    """One item of a history. An id alone stands for a like."""

    item_id: Text
    domain: Text | None = Field(None, description="Default: the target's, or else the one that has the id.")
    rating: float | None = Field(None, description="On the scale of the imported ratings.")
    liked: bool = Field(True, description="Used where there is no rating.")
    event: Text | None = Field(None, description="An event type of the domain, such as view, in place of a rating.")
    time: float | None = Field(None, description="Seconds since 1970. Without times, list the oldest first.")

    @model_validator(mode="before")
    @classmethod
    def _parse_bare_id(cls, value: Any) -> Any:
        return {"item_id": value} if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _check_event(self) -> Self:
        if self.event is not None and (self.rating is not None or not self.liked):
            raise ValueError("`event` cannot be combined with `rating` or liked=false")
        return self


Ratings = Annotated[list[Rated], Field(max_length=MAX_HISTORY_LENGTH)]
_VALUE_TYPES: dict[str, Any] = {
    "integer": int,
    "number": float,
    "boolean": bool,
    "ids": Annotated[list[Text], Field(max_length=MAX_HISTORY_LENGTH)],
    "item_ids": list[Text],
    "pairs": Annotated[dict[Text, Text | list[Text]], Field(max_length=MAX_PAIR_COUNT)],
    "history": Ratings,
}
PAIR_PARAMETERS = list_options("pairs")
REPEATED_PARAMETERS = frozenset(
    {"without", "adding", "users", "exclude_users", *list_options("history", "pairs", "ids", "item_ids")}
)
"""The parameters that a URL may give more than once."""


class RouteRequest(_StrictModel):
    """The parameters of a route that ranks or explains."""

    @model_validator(mode="before")
    @classmethod
    def _parse_pairs(cls, values: Any) -> Any:
        """Convert each option that is given as a list of `NAME=VALUE`, as in a URL, to a mapping."""
        for parameter in PAIR_PARAMETERS:
            if isinstance(values, dict) and isinstance(pairs := values.get(parameter), list):
                mapping: dict[str, list[str]] = {}
                for name, equals, value in (str(pair).partition("=") for pair in pairs):
                    if not equals:
                        raise ValueError(f"{parameter} must be NAME=VALUE; got {name!r}")
                    mapping.setdefault(name, []).append(value)
                values = {**values, parameter: mapping}
        return values


def _add_option_fields(base: type[BaseModel], names: Iterable[str]) -> Any:
    """Return a subclass of `base` with a field for each of the `Request` options `names` that it lacks."""
    fields: dict[str, Any] = {}
    for name in (name for name in names if name not in base.model_fields):
        option = OPTIONS[name]
        value_type = _VALUE_TYPES.get(option.kind, Annotated[str, Field(max_length=option.max_length)])
        field = Field(
            option.default, description=option.description or option.help, ge=option.minimum, le=option.maximum
        )
        fields[name] = value_type | None if option.default is None else value_type, field
    return create_model("_Options", __base__=base, **fields)


# Naming the first four options only fixes the order of the fields in `openapi.json`.
class BaseRequest(_add_option_fields(RouteRequest, ["user", "target", "n", "history"])):  # type: ignore[misc]
    """The fields that `/recommend` and `/explain` have in addition to the options of `Request`."""

    without: Ratings = Field(default_factory=list, description="Ratings of the user to leave out of this request.")
    adding: Ratings = Field(
        default_factory=list, description="Items to count as the user's latest likes, dislikes or events."
    )


class ListRequest(_add_option_fields(BaseRequest, OPTIONS)):  # type: ignore[misc]
    ratings: bool = Field(False, description="Whether each reason lists the ratings that it read.")
    mean: bool = Field(False, description="Whether to return `mean_probability`, which scores the whole catalogue.")


class ItemRequest(_add_option_fields(BaseRequest, EXPLAIN_OPTIONS)):  # type: ignore[misc]
    item: Text = Field(description="The item to explain.")


class SimilarRequest(_add_option_fields(RouteRequest, SIMILAR_OPTIONS)):  # type: ignore[misc]
    item: Text = Field(description="The item of the page.")
    kind: Literal["also-bought", "alternatives"] = Field(
        "also-bought", description="alternatives lists only items that resemble it in attributes and title."
    )


class AudienceRequest(_add_option_fields(RouteRequest, ["target", "n", "explain"])):  # type: ignore[misc]
    item: Text = Field(description="The item to find users for.")
    users: list[Text] | None = Field(None, description="Only these users.")
    exclude_users: list[Text] | None = Field(None, description="None of these users.")


class RatingRead(BaseModel):
    domain: str
    item_id: str
    part: float = Field(description="Of the ratings that this reason read; the parts add up to 1.")


class _FiredRule(BaseModel):
    rule: str = Field(description="The strongest ground instance, without the numbers that weigh it.")
    facts: list[str]
    text: str
    instances: int
    ratings: list[RatingRead] | None = None


class Factor(BaseModel):
    name: str
    multiplier: float
    text: str


class Reason(_FiredRule):
    share: float = Field(description="Its part of -log(1 - P) before vetoes. An item's shares add up to 1.")
    kind: str = Field(description="rule, popularity, neural, own or influence.")
    base_hazard: float | None = Field(None, description="Times every multiplier, it is -log(1 - p) of `rule`.")
    factors: list[Factor] | None = None


class Veto(_FiredRule):
    factor: float = Field(description="What it multiplied the probability by.")
    kind: str = Field(description="rule or own.")


class Boost(BaseModel):
    name: str
    multiplier: float = Field(description="It multiplies the score that ranks the item, and not its probability.")
    text: str


class Recommendation(BaseModel):
    item_id: str
    title: str
    probability: float
    reasons: list[Reason]
    vetoes: list[Veto]
    unexpected: bool
    boosts: list[Boost] | None = None


class _BaseResponse(BaseModel):
    user_id: str | None
    domain: str
    warnings: list[str] | None = Field(None, description="Doubts about the request, such as unknown ids.")


class Recommendations(_BaseResponse):
    items: list[Recommendation]
    source_id: str | None = Field(None, description="From `/similar`: the item of the page.")
    fallback: bool | None = Field(None, description="True if the user is unknown and got a new visitor's list.")
    mean_probability: float | None = Field(None, description="With `mean`: that of all items the user has not rated.")


class AudienceMember(BaseModel):
    user_id: str
    probability: float = Field(description="The model's probability, times `return_probability` if there is one.")
    return_probability: float | None = Field(description="That the user likes anything within the horizon.")
    reasons: list[Reason]
    vetoes: list[Veto]


class Audience(BaseModel):
    item_id: str
    domain: str
    title: str
    users: list[AudienceMember]
    warnings: list[str] | None = None


class SwitchedOff(BaseModel):
    number: int
    rule: str
    text: str


class Explanation(Recommendation, _BaseResponse):
    rank: int
    rated: bool
    verdict: str = Field(description="Why the item is in the top n, or why not.")
    switched_off: list[SwitchedOff] | None = Field(None, description="Rules that are off, and would have fired.")


Identifier = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1_000)]


class PostedEvent(_StrictModel):
    """One rating or event. Without `rating` and `event`, it is a like."""

    user_id: Identifier
    item_id: Identifier
    domain: Identifier | None = Field(None, description="Default: the only domain, or the only one with the item.")
    rating: float | None = Field(None, description="On the scale of the imported ratings.")
    event: Identifier | None = Field(None, description="The event type, such as view, purchase or return.")
    order_id: Identifier | None = None
    time: datetime | None = Field(None, description="Seconds since 1970 or ISO 8601, in UTC by default. Default: now.")
    event_id: Identifier | None = Field(None, description="An event with an id that was accepted before is skipped.")


class Acknowledgement(BaseModel):
    accepted: int
    duplicates: int = Field(description="Events that were skipped for their `event_id`.")
    warnings: list[str] | None = None


class Health(BaseModel):
    status: str
    version: str = Field(description="Of the model that is answering.")
    logicrec: str
    stale: bool = Field(description="The model's files changed and could not be loaded, so the old model answers.")
    model_age_seconds: int = Field(description="Since the files of the answering model were written.")
    data_age_seconds: int | None = Field(description="Since its newest rating or event; null if they have no dates.")
    workers: int
    workers_alive: int = Field(description="The workers that are ready for requests.")


class Refusal(BaseModel):
    detail: str
