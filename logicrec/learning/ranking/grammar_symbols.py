"""Resolves the symbols of a grammar, and the predicates of a user's modes, to the relations of one knowledge base."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from logicrec.common.errors import InputError, format_suggestion
from logicrec.data.catalog import Attribute, Domain
from logicrec.logic.terms import Literal, Predicate, Term, Var
from logicrec.relations.families import load_families
from logicrec.relations.families.ratings import LIKED
from logicrec.relations.family import STORED_FACTS, RelationDefinition
from logicrec.relations.registry import RelationRegistry

_STORED_SYMBOLS = frozenset({"attribute", "label", "tag", "profile", "context", "related"})
"""The symbols that stand for predicates of the knowledge base. All others are names of relation families."""
_REQUEST_CONTEXT = replace(STORED_FACTS, name="context")


class GrammarSymbols:
    """Resolves grammar symbols and predicates for the rules of the domain `target`."""

    def __init__(self, registry: RelationRegistry, target: Domain) -> None:
        self.registry, self.target, self.catalog = registry, target, registry.catalog
        self.types = registry.base_engine.kb.settings.types
        self.families = {
            name: family
            for name, family in load_families().items()
            if family in registry.family_definitions or not family.is_always_searched
        }
        self.names = self.families.keys() | _STORED_SYMBOLS

    def is_symbol(self, predicate: Predicate) -> bool:
        """Return whether `predicate` is a grammar symbol. A predicate declared with `base/1` shadows a symbol."""
        return predicate.name in self.names and predicate not in self.types

    def resolve_symbol(
        self, predicate: Predicate, with_measures: bool = False, as_symbol: bool = False
    ) -> list[RelationDefinition]:
        """Return the applicable relations that `predicate` stands for, as a symbol or as a declared predicate.

        `with_measures` selects the history relations that have measures. `as_symbol` ignores shadowing.
        """
        if not (as_symbol or self.is_symbol(predicate)):
            return [self.resolve_predicate(predicate, with_measures)]
        if predicate.name in _STORED_SYMBOLS:
            return list(self._resolve_stored_symbol(predicate.name))
        family = self.families.get(predicate.name, STORED_FACTS)
        return [
            definition
            for definition in self.registry.family_definitions.get(family, ())
            if not (family.has_window and definition.omits_measures == with_measures)
            and self._is_applicable(definition)
        ]

    def resolve_predicate(self, predicate: Predicate, with_measures: bool = False) -> RelationDefinition:
        """Return the certain relation that rules read in place of `predicate`.

        Ratings are read as likes, and other uncertain facts through their probability as a measure.

        Raises:
            InputError: If `predicate` is neither derived nor declared with `base/1`.
        """
        for domain in self.catalog.domains.values():
            if domain.predicate == predicate:
                return self.registry.get_definition(LIKED, domain.name, with_measures)
        if predicate in self.registry.definitions:
            return self.registry.definitions[predicate]
        if predicate not in self.types:
            hint = format_suggestion(predicate.name, [*self.names, *(declared.name for declared in self.types)])
            raise InputError(f"{predicate} is neither a grammar symbol nor declared with base/1{hint}")
        if self.registry.engine.is_certain(predicate):
            return RelationDefinition(STORED_FACTS, predicate.name, self.types[predicate])
        return next(entry for entry in self.registry.definitions.values() if entry.uncertain_predicate == predicate)

    def _resolve_stored_symbol(self, symbol: str) -> Iterator[RelationDefinition]:
        """Yield the predicates of the knowledge base that `symbol`, one of `_STORED_SYMBOLS`, stands for."""
        if symbol == "context":
            for context in self.target.contexts:
                types = (self.catalog.user_type, f"value of {context.request}")
                yield RelationDefinition(_REQUEST_CONTEXT, context.request.name, types)
        elif symbol == "related":
            item_types = {domain.item_type for domain in self.catalog.domains.values()} - {self.catalog.user_type}
            for predicate, argument_types in self.types.items():
                if (
                    predicate.arity == 2
                    and item_types.issuperset(argument_types)
                    and self.registry.base_engine.defines(predicate)
                ):
                    yield self.resolve_predicate(predicate)
        elif symbol == "profile":
            yield from (self._resolve_attribute(attribute, ()) for attribute in self.catalog.user_attributes)
        else:
            for name, domain in self.catalog.domains.items():
                features = self.registry.item_features[name].attributes
                yield from (
                    self._resolve_attribute(attribute, (name,))
                    for attribute in domain.attributes
                    if symbol in ("attribute", "label" if features[attribute.predicate].is_label else "tag")
                )

    def _resolve_attribute(self, attribute: Attribute, domains: tuple[str, ...]) -> RelationDefinition:
        """Return the definition of the relation that rules read for `attribute`, tagged with it and `domains`."""
        return replace(self.resolve_predicate(attribute.predicate), attribute=attribute, domains=domains)

    def _is_applicable(self, definition: RelationDefinition) -> bool:
        """Return whether the data supports `definition`, without computing the relation."""
        if not definition.domains:
            return True
        family, statistics = definition.family, self.registry.statistics
        source, target = statistics[definition.domains[0]], statistics[self.target.name]
        return (not family.requires_order or source.features.is_ordered) and (
            family.is_applicable is None or family.is_applicable(definition, source, target)
        )


def to_stored_order(definition: RelationDefinition, args: Sequence[Term]) -> tuple[Term, ...]:
    """Return `args` in the order of the stored facts. Grammars always put an attribute's item or user first."""
    position = definition.attribute.entity_position if definition.attribute and definition.is_stored_attribute else 0
    return tuple(args[::-1] if position == 1 else args)


def build_literal(
    definition: RelationDefinition, args: Sequence[Term], used_variables: Collection[Var]
) -> tuple[Literal, dict[Var, float]]:
    """Return the literal of `definition` with a new variable for each measure, and those variables' initial
    exponents.
    """
    powers = {
        make_unused_variable(measure.name, used_variables): measure.initial_power for measure in definition.measures
    }
    return Literal(definition.name, (*args, *powers)), powers


def make_unused_variable(name: str, used_variables: Collection[Var]) -> Var:
    """Return the first of the variables `name`, `name2`, `name3`, ... that is not in `used_variables`."""
    return next(
        var
        for number in range(1, len(used_variables) + 2)
        if (var := Var(f"{name}{number if number > 1 else ''}")) not in used_variables
    )
