"""The record that describes a family of derived relations, and the relations that it defines.

The families are in `logicrec.relations.families`. `docs/relations.md` says how to add one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from logicrec.data.catalog import Attribute, Domain, Queries
from logicrec.data.relation import Relation
from logicrec.inference.paths.path_program import UserFacts
from logicrec.logic.terms import Predicate
from logicrec.relations.inputs import RelationInputs
from logicrec.relations.statistics import DomainStatistics

type PhrasePart = str | Callable[[tuple[Any, ...]], str]
"""Fixed text, or a function from the row of values of one grounding to text."""
type Phrase = list[PhrasePart]
type DefineFunction = Callable[[RelationFamily, RelationInputs], Iterable[RelationDefinition]]
type DescribeFunction = Callable[[PhraseContext], Phrase | None]


class FactorLabel(NamedTuple):
    """How a reason lists the multiplier that one or more measures of a rule contribute."""

    name: str
    text: str
    """A noun phrase for the user, which is true whatever the value of the multiplier."""


LINK_FACTOR = FactorLabel("link", "the strength of the link")


class Measure(NamedTuple):
    """A positive number in a relation's last arguments. A rule's hazard is multiplied by a fitted power of it."""

    name: str
    """The name of its variable in learned rules."""
    initial_power: float
    bounds: tuple[float, float] | None = None
    """Limits of the power; by default a fixed range around `initial_power`. Queries and the final counts can lie far
    from the training examples, where a steep power would give extreme probabilities."""
    scales_with_users: bool = False
    """Whether it is a sum over users, so that it grows when held-out users are counted again."""
    factor: FactorLabel = LINK_FACTOR


@dataclass(frozen=True, eq=False, kw_only=True)
class RelationFamily:
    """Everything specific to one kind of derived relation, such as `next` for `musicNext/7` and `movieNext/7`.

    Learning, explanation, persistence and updates read these fields, and never compare `name`.
    """

    name: str
    """Its symbol in grammars."""
    define: DefineFunction
    """Yields the family's relations for one catalog. It runs for every registry, so it must not compute any."""
    measures: tuple[Measure, ...] = ()

    # Learning
    is_applicable: Callable[[RelationDefinition, DomainStatistics, DomainStatistics], bool] | None = None
    """Whether the data supports a relation, from the statistics of its first domain and of the learning target."""
    requires_order: bool = False
    """Not applicable where the order of a history is uninformative."""
    source_domains: Literal["any", "target", "other"] = "any"
    """Which first domains are searched in rules without constants, relative to the learning target."""
    requires_attribute_literal: bool = False
    """Searched only together with another literal on the same attribute."""
    is_always_searched: bool = False
    """Searched as a rule of its own, with the arguments `(U,I)`, whatever the grammar."""
    is_content_based: bool = False
    """Reads no ratings, so the popularity of the item starts with a positive power in its rules."""
    counts_co_ratings: bool = False
    """Counts the users who rated both items, and so replaces a join over other users' likes."""
    indexes_attribute: bool = False
    """Maps a value of an attribute to items that have it, and so replaces the attribute where a value has too many."""
    has_window: bool = False
    """Has a variant with measures and one without. In a shape, a third argument selects the first and its window."""
    is_rating: bool = False
    """Each fact `(user, item)` is a single rating."""
    is_like: bool = False
    """Holds for exactly the likes, and so replaces a domain's rating predicate."""
    is_segment_gate: bool = False
    """Restricts a rule to users with ratings in a domain. Left out when rules are compared across learning runs."""

    # Persistence, updates and serving
    dependencies: tuple[RelationFamily, ...] = ()
    """Families without domains whose relations its readers need, and that are therefore saved with a model."""
    update: Callable[[Relation, RelationDefinition, Domain, Domain], Relation] | None = None
    """Adapts a saved relation from the old to the new state of its first domain, without recounting. Rows of removed
    items are already dropped. Without it, the relation stays as it is until the next recount."""
    is_recounted_on_update: bool = False
    """Cheap, and stale as soon as time moves on, so every update computes it again."""
    is_public: bool = False
    """Computed, but reveals nothing about other users, so the goal of an HTTP request may read it."""

    has_unique_keys: bool = False
    """Has at most one fact for each value of its keys, so that a named factor over it can be unfolded."""

    # Explanation
    describe: DescribeFunction | None = None
    """Returns the phrase of a positive literal whose last key is the recommended item, or of any literal if
    `is_rating`. Without it, or if it returns None, the literal gets a generic phrase."""
    reason_kind: Literal["rule", "popularity", "neural"] = "rule"
    """A reason is `neural` if any literal is, and `popularity` if all literals that are not silent are."""
    is_silent: bool = False
    """A positive literal adds no phrase. `describe` is used only if no literal of the rule has one."""
    is_weight_only: bool = False
    """Only scales a rule, so it is left out of the ground rule that a reason shows."""
    has_one_fact_per_user: bool = False
    """At most one fact for each user, so a literal does not multiply a rule's groundings."""


STORED_FACTS = RelationFamily(name="stored", define=lambda *_: ())
"""Stands in for the family of a predicate of the knowledge base, so that its flags can be read like any other's."""


@dataclass(frozen=True, eq=False)
class RelationDefinition:
    """A predicate that ranking rules can read. Its facts are certain: key arguments first, then the measures."""

    family: RelationFamily
    name: str
    types: tuple[str, ...]
    """The types of the key arguments."""
    description: str = ""
    """Printed as a comment with the rules that read it."""
    domains: tuple[str, ...] = ()
    """The domains whose ratings or items it reads; for a link, the source and then the target."""
    read_user_facts: Callable[[Queries], UserFacts] | None = None
    """Returns the facts about the user of each query. They follow the query and are never saved."""
    compute: Callable[[], Relation] | None = None
    """Returns all facts, which are saved with a model. With neither function, the knowledge base has the facts."""
    attribute: Attribute | None = None
    uncertain_predicate: Predicate | None = None
    """The uncertain predicate whose probabilities are this relation's measure."""
    group_predicate: Predicate | None = None
    """For the likes of a group of users, the predicate that selects the group: `userAge/2` or `friend/2`."""
    event_name: str = ""
    """For the events of one type, its name."""
    omits_measures: bool = False

    @property
    def measures(self) -> tuple[Measure, ...]:
        """The numeric arguments after the keys."""
        return () if self.omits_measures else self.family.measures

    @property
    def predicate(self) -> Predicate:
        """The name and arity, including the trailing numeric arguments (see `Measure`)."""
        return Predicate(self.name, len(self.types) + len(self.measures))

    @property
    def is_stored_attribute(self) -> bool:
        """Whether the facts are those of `attribute` itself, rather than statistics over it."""
        return self.attribute is not None and self.attribute.predicate == (self.uncertain_predicate or self.predicate)


class PhraseContext(NamedTuple):
    """What a family's `describe` function knows about one literal. Functions of a row take one grounding's values."""

    definition: RelationDefinition
    is_negated: bool
    is_about_user: bool
    """Whether the first argument is the user of the query."""
    measure_index: int | None
    """The index in a row of the first measure; None for a negated literal or one without measures."""
    earlier_definitions: Sequence[RelationDefinition]
    """The derived relations of the positive literals before this one."""
    domain_count: int
    min_count: int
    """The smallest number of people that a sentence may state."""
    nouns: dict[str, str]
    """Values for the placeholders `{people}`, `{item}`, `{attribute}` and `{recently}` of a template."""
    describe_source: Callable[[], Phrase]
    """Returns a phrase that introduces the first argument, so that `it` refers to it; empty if `it` already does."""
    describe_rating: Callable[..., Phrase]
    """Takes a verb and an optional suffix, and returns `<user> <verb> <item> <suffix>`. Without a verb, the value of
    the first measure selects `liked` or `rated`."""
    describe_attribute: Callable[[], Phrase]
    """Returns the phrase for the item having the first argument as its value of the relation's attribute."""
    get_shared_words: Callable[[tuple[Any, ...]], list[str]]
    """Returns title words that the two items of a link share."""
    get_shared_names: Callable[[tuple[Any, ...]], list[str]]
    """Returns a name, or else words, that two items of different domains share."""
    get_shared_values: Callable[[tuple[Any, ...]], list[str]]
    """Returns values of the relation's attribute that the two items of a link share."""
