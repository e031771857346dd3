"""Renders a ground rule as an English sentence. Each phrase comes from one literal, so it states only what held."""

import math
from functools import partial

from logicrec.data.catalog import Attribute, Domain
from logicrec.explain.display_names import MIN_DISPLAYED_COUNT, DisplayNames, create_masker
from logicrec.explain.rule_format import BODY_PROBABILITY, DisplayLiteral, Row, RuleFormatter
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Var
from logicrec.relations.family import Phrase, PhraseContext, PhrasePart, RelationDefinition
from logicrec.relations.names import split_words

_CREATOR_NOUNS = frozenset({"artist", "author", "band", "brand", "composer", "creator", "director", "maker", "writer"})
_DOMAIN_NOUNS = frozenset({"album", "article", "book", "film", "game", "movie", "product", "show", "song", "video"})
_SINGULARS = {"categories": "category", "countries": "country"} | {
    f"{noun}s": noun
    for noun in (*_CREATOR_NOUNS, "actor", "genre", "keyword", "label", "language", "star", "tag", "topic")
}
_NUMBER_WORDS = ("", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")


class SentenceTemplate:
    """The sentence of one rule, to be filled from any of its groundings. `kind` is the kind of its reasons."""

    def __init__(self, parts: Phrase, kind: str) -> None:
        self._parts, self.kind = parts, kind

    def render(self, row: Row, other_rating_count: int = 0) -> str:
        """Return the sentence for the grounding `row`, noting `other_rating_count` more ratings that fire the same
        rule.
        """
        text = "".join([part if isinstance(part, str) else part(row) for part in self._parts])
        if not other_rating_count:
            return f"{text[0].upper()}{text[1:]}."
        count = _NUMBER_WORDS[other_rating_count] if other_rating_count < len(_NUMBER_WORDS) else other_rating_count
        return f"{text[0].upper()}{text[1:]}. {count} more of your ratings count{'s' * (other_rating_count == 1)} too."


def build_sentence(formatter: RuleFormatter, names: DisplayNames, domain: Domain) -> SentenceTemplate:
    """Return the sentence template of the rule of `formatter`, whose head is in `domain`."""
    families = [names.registry.get_family(literal.predicate) for literal in formatter.display_literals]
    kinds = {family.reason_kind for family in families if not family.is_silent}
    kind = "neural" if "neural" in kinds else "rule" if "rule" in kinds else "popularity"
    return SentenceTemplate(_SentenceBuilder(formatter, names, domain).describe_rule(), kind)


class _SentenceBuilder:
    """Builds a phrase for each literal of one rule, and joins them."""

    def __init__(self, formatter: RuleFormatter, names: DisplayNames, domain: Domain) -> None:
        self.formatter, self.names, self.domain, self.catalog = formatter, names, domain, names.catalog
        self.registry, self.definitions = names.registry, names.registry.definitions
        self.literals = [
            literal._replace(predicate=formatter.get_source_predicate(literal))
            for literal in formatter.display_literals
        ]
        self.rating_domains = {rated_domain.predicate: name for name, rated_domain in self.catalog.domains.items()}
        self._verb = "counts against" if formatter.rule.head.negated else "points to"
        self._has_constant_item = not isinstance(formatter.terms[formatter.item], Var)

    def describe_rule(self) -> Phrase:
        """Return the phrases of all literals. If none links the user to the item, the sentence says that the rule
        does.
        """
        parts, is_about_item, connective = list[PhrasePart](), False, f", which {self._verb} "
        for index, literal in enumerate(self.literals):
            if not (phrase := self._describe_literal(index)):
                continue
            if parts and not is_about_item and (attribute_phrase := self._describe_unshared_attribute(index)):
                parts += [connective, *attribute_phrase]
            else:
                parts += [", and ", *phrase] if parts and phrase[0] != " (" else phrase
            is_about_item |= self.formatter.item in literal.args
        if not parts:
            return self._describe_base_rate()
        return parts if is_about_item else [*parts, connective, "this" if self._has_constant_item else "every item"]

    def _describe_unshared_attribute(self, index: int) -> Phrase:
        """Return the phrase for literal `index` if it gives the item a value that no other literal has; else `[]`."""
        subject, value = self._get_item_and_value(index) or (-1, -1)
        if subject != self.formatter.item or sum(value in literal.args for literal in self.literals) > 1:
            return []
        return [
            f"this one's {_get_singular_name(self.names.attributes[self.literals[index].predicate][0])}, ",
            self._describe_value(value),
        ]

    def _describe_literal(self, index: int) -> Phrase:
        """Return the phrase for literal `index`, which is empty if the literal adds nothing to the sentence."""
        literal = self.literals[index]
        if definition := self.definitions.get(literal.predicate):
            if definition.family.is_silent and not literal.negated:
                return []
            return self._describe_by_family(index) or self._describe_generically(literal)
        if literal.predicate in self.rating_domains:
            verb = " may not like " if literal.negated else None
            return self._describe_rating(literal, self.rating_domains[literal.predicate], verb)
        if literal.predicate in self.names.contexts and literal.args[0] == self.formatter.user:
            return self._describe_property(
                ["your "], self.names.contexts[literal.predicate], literal.args[1], literal.negated
            )
        return (
            self._describe_attribute(index)
            if literal.predicate in self.names.attributes
            else self._describe_generically(literal)
        )

    def _describe_base_rate(self) -> Phrase:
        """Return the phrase for a rule in which no literal has a phrase."""
        if self._has_constant_item or self.formatter.rule.head.negated:
            return [f"a rule {self._verb} ", "this" if self._has_constant_item else "every item"]
        phrases = (self._describe_by_family(index) for index in range(len(self.literals)))
        return next(filter(None, phrases), ["every item starts with some chance"])

    def _describe_value(self, index: int) -> PhrasePart:
        """Return the text of the term `index`, masked if it would identify another user."""
        text, mask = self.names.decode_text, create_masker(self.formatter, self.names, index)
        if index in self.formatter.unbound_indices:
            return "anything"
        if mask is None:
            return lambda row: text(str(row[index]))
        return lambda row: mask(row) or text(str(row[index]))

    def _describe_user(self, index: int) -> PhrasePart:
        """Return `you`, `anyone` or `someone else` for the term `index`."""
        user = self.formatter.user
        if index == user or index in self.formatter.unbound_indices:
            return "you" if index == user else "anyone"
        return lambda row: "you" if row[index] == row[user] else "someone else"

    def _describe_item(self, domain: str, index: int) -> Phrase:
        """Return `this`, `anything` or the title for the term `index`, which is an item of `domain`."""
        is_target, title = domain == self.domain.name, self.names.get_quoted_title
        if index in self.formatter.unbound_indices or (is_target and index == self.formatter.item):
            return ["anything" if index in self.formatter.unbound_indices else "this"]
        if domain not in _DOMAIN_NOUNS or is_target:
            return [lambda row: title(domain, row[index])]
        return [f"the {domain} ", lambda row: title(domain, row[index]).removeprefix("item ")]

    def _describe_rating(
        self, literal: DisplayLiteral, domain: str, verb: str | None = None, suffix: str = ""
    ) -> Phrase:
        """Return `<user> <verb> <item> <suffix>` for `literal`, a rating in `domain`.

        Without `verb`, it is `liked` if the rating reaches the threshold, and else `rated`. The rating is the literal's
        first measure, or else the body's probability, which is a lower bound for it.
        """
        index = self.formatter.terms.index(BODY_PROBABILITY) if literal.measure_index is None else literal.measure_index
        threshold = self.catalog.threshold - 1e-9
        is_plain = domain == self.domain.name or domain in _DOMAIN_NOUNS
        domain_prefix = (
            "" if is_plain and literal.args[1] not in self.formatter.unbound_indices else f"in {split_words(domain)} "
        )
        is_repeat = literal.args == (self.formatter.user, self.formatter.item) and domain == self.domain.name
        phrase: Phrase = [
            domain_prefix,
            self._describe_user(literal.args[0]),
            verb or (lambda row: " liked " if float(row[index]) >= threshold else " rated "),
            *self._describe_item(domain, literal.args[1]),
            " before" * is_repeat,
            suffix,
        ]
        return [part for part in phrase if part]

    def _describe_by_family(self, index: int) -> Phrase | None:
        """Return the phrase that the family of the derived literal `index` has for it, or None."""
        literal, names, target = self.literals[index], self.names, self.domain.name
        definition, args = self.definitions[literal.predicate], literal.args
        family, attribute = definition.family, definition.attribute
        if not family.describe or (not family.is_rating and (literal.negated or args[-1] != self.formatter.item)):
            return None
        earlier = [self.definitions.get(other.predicate) for other in self.literals[:index] if not other.negated]
        context = PhraseContext(
            definition=definition,
            is_negated=literal.negated,
            is_about_user=args[0] == self.formatter.user,
            measure_index=literal.measure_index,
            earlier_definitions=list(filter(None, earlier)),
            domain_count=len(self.catalog.domains),
            min_count=MIN_DISPLAYED_COUNT,
            nouns={
                "people": "some people" if self.registry.effective_min_support > 1 else "someone",
                "recently": "" if math.isnan(self.registry.statistics[target].timeline.now) else " recently",
                "item": target if target in _DOMAIN_NOUNS else "item",
                "attribute": _get_singular_name(attribute) if attribute else "",
            },
            describe_source=partial(self._describe_source, index, definition),
            describe_rating=lambda *words: self._describe_rating(literal, definition.domains[0], *words),
            describe_attribute=lambda: self._describe_item_value(attribute, args[0], index) if attribute else [],
            get_shared_words=lambda row: names.find_shared_words(target, row[args[0]], row[args[1]]),
            get_shared_names=lambda row: names.find_shared_names(definition.domains, row[args[0]], row[args[1]]),
            get_shared_values=lambda row: (
                names.find_shared_values(target, attribute.predicate, row[args[0]], row[args[1]]) if attribute else []
            ),
        )
        return family.describe(context)

    def _describe_source(self, index: int, definition: RelationDefinition) -> Phrase:
        """Return `as for <first argument>, ` for literal `index`, unless that is the user or in the previous phrase."""
        source = self.literals[index].args[0]
        earlier = [other for other in self.literals[:index] if not self.registry.get_family(other.predicate).is_silent]
        if source == self.formatter.user or (earlier and source in earlier[-1].args):
            return []
        domains = [name for name in definition.domains if self.catalog.domains[name].item_type == definition.types[0]]
        return [
            "as for ",
            *(self._describe_item(domains[0], source) if domains else [self._describe_value(source)]),
            ", ",
        ]

    def _get_item_and_value(self, index: int) -> tuple[int, int] | None:
        """Return the item and value terms of literal `index` if it is a positive item attribute; else None."""
        literal = self.literals[index] if 0 <= index < len(self.literals) else None
        if (
            literal is None
            or literal.negated
            or not (entry := self.names.attributes.get(literal.predicate))
            or not entry[1]
        ):
            return None
        return literal.args[entry[0].entity_position], literal.args[1 - entry[0].entity_position]

    def _describe_item_value(self, attribute: Attribute, value: int, index: int) -> Phrase:
        """Return the phrase for the item having `value` of `attribute`, possibly shared with the previous literal's
        item.
        """
        previous, is_creator = self._get_item_and_value(index - 1), _get_singular_name(attribute) in _CREATOR_NOUNS
        if (
            previous
            and previous[1] == value
            and previous[0] != self.formatter.item
            and self._follows_rating(index - 1, previous[0])
        ):
            previous_noun = _get_singular_name(self.names.attributes[self.literals[index - 1].predicate][0])
            if is_creator and previous_noun in _CREATOR_NOUNS:
                return ["this is also by ", self._describe_value(value)]
            if previous_noun == _get_singular_name(attribute):
                return [f"this shares its {previous_noun} (", self._describe_value(value), ")"]
            return [
                f"its {previous_noun}, ",
                self._describe_value(value),
                f", is this one's {_get_singular_name(attribute)}",
            ]
        if is_creator:
            return ["this is by ", self._describe_value(value)]
        return self._describe_property(
            ["this one's " if index else "its "], _get_singular_name(attribute), value, False
        )

    def _describe_property(self, possessive: Phrase, name: str, value: int, negated: bool) -> Phrase:
        """Return `<possessive> <name> is <value>`."""
        if value in self.formatter.unbound_indices:
            return [*possessive, f"{name} is not known"]
        return [*possessive, f"{name} is {'not ' * negated}", self._describe_value(value)]

    def _describe_attribute(self, index: int) -> Phrase:
        """Return the phrase for literal `index`, an attribute of a user or an item."""
        literal = self.literals[index]
        attribute, domain = self.names.attributes[literal.predicate]
        subject, value = literal.args[:: -1 if attribute.entity_position else 1]
        if domain is None:
            possessive: Phrase = ["your " if subject == self.formatter.user else "that person's "]
            return self._describe_property(possessive, _get_singular_name(attribute), value, literal.negated)
        if subject == self.formatter.item and domain.name == self.domain.name:
            if literal.negated:
                return self._describe_property(
                    ["this one's " if index else "its "], _get_singular_name(attribute), value, True
                )
            return self._describe_item_value(attribute, value, index)
        if self._follows_rating(index, subject) and not literal.negated:
            label = "by " if _get_singular_name(attribute) in _CREATOR_NOUNS else f"{_get_singular_name(attribute)}: "
            return [] if self._is_shared_next(index, value) else [" (", label, self._describe_value(value), ")"]
        item_phrase = self._describe_item(domain.name, subject)
        return self._describe_property(
            ["for ", *item_phrase, ", the "], _get_singular_name(attribute), value, literal.negated
        )

    def _follows_rating(self, index: int, item: int) -> bool:
        """Return whether the literal before `index` is a rating of `item`."""
        previous, ratings = self.literals[index - 1], self.registry.history_domains
        return index > 0 and previous.predicate in ratings and previous.args[1] == item

    def _is_shared_next(self, index: int, value: int) -> bool:
        """Return whether the literal after `index` gives the same `value` to the recommended item."""
        if self._get_item_and_value(index + 1) == (self.formatter.item, value):
            return True
        return any(
            self.registry.get_family(literal.predicate).indexes_attribute
            and (literal.args, literal.negated) == ((value, self.formatter.item), False)
            for literal in self.literals[index + 1 : index + 2]
        )

    def _describe_generically(self, literal: DisplayLiteral) -> Phrase:
        """Return `"<predicate>" holds for <arguments>`, for a literal that has no specific phrase."""
        name = split_words(decode_constant(literal.predicate.name))
        phrase: Phrase = [f'"{name}" {"does not hold" if literal.negated else "holds"}']
        for position, index in enumerate(literal.args):
            types = self.formatter.types[index]
            domain_names = [name for name, domain in self.catalog.domains.items() if domain.item_type in types]
            domain_names = [self.domain.name] if index == self.formatter.item else domain_names
            phrase.append(" and " if position else " for ")
            if self.catalog.user_type in types:
                phrase.append(self._describe_user(index))
            else:
                phrase += self._describe_item(domain_names[0], index) if domain_names else [self._describe_value(index)]
        return phrase


def _get_singular_name(attribute: Attribute) -> str:
    """Return the name of `attribute` in the singular: `genre` for a column `genres`."""
    return _SINGULARS.get(attribute.name, attribute.name)
