"""The search space: a grammar's shapes, and the bodies that mode declarations allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import islice

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, format_suggestion
from logicrec.common.progress import log
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.learning.ranking.grammar_symbols import (
    GrammarSymbols,
    build_literal,
    make_unused_variable,
    to_stored_order,
)
from logicrec.learning.ranking.template import ITEM, RECENCY_RANK, USER, RuleTemplate, make_window_literal
from logicrec.learning.refinement import Refinement, enumerate_refinements
from logicrec.logic.settings import Mode, Settings
from logicrec.logic.terms import Literal, Predicate, Rule, Term, Var
from logicrec.relations.families.items import ANY_ITEM, POPULARITY
from logicrec.relations.family import STORED_FACTS, RelationDefinition
from logicrec.relations.names import to_name_suffix
from logicrec.relations.other_users import reads_other_user

Step = tuple[RelationDefinition, tuple[Term, ...]]
"""A relation with its key arguments."""
_MODE_WINDOW, _UNORDERED_WINDOW = 50, 200
_MAX_CHAIN_LENGTH = 4
_MAX_CHAINS = 1000
"""The number of chains is exponential in their length, so only this many of the shortest are searched."""
_MAX_ITEMS_PER_VALUE = 2000
"""Where more items share a value, a chain through that attribute reaches only the most liked of them."""
_CROSS_DOMAIN_RECENCY_POWER, _CONTENT_POPULARITY_POWER = -0.2, 0.5
"""Initial exponents. Recency matters less in another domain, and popularity more beside a content-based link."""


def load_builtin_grammar(name: str, settings: Settings) -> Settings:
    """Return the settings of the packaged grammar `name`.

    Raises:
        InputError: If there is no such grammar. The location is that of the declaration in `settings`.
    """
    paths = {
        path.name.removesuffix(".pl"): path
        for path in files("logicrec.grammars").iterdir()
        if path.name.endswith(".pl")
    }
    if name not in paths:
        hint = format_suggestion(name, paths) or f"; the built-in ones are {' and '.join(sorted(paths))}"
        raise InputError(f"grammar({name}) is not a built-in grammar{hint}", *settings.get_location("grammar", name))
    return KnowledgeBase.parse(paths[name].read_text(encoding="utf-8")).settings


@dataclass(frozen=True)
class SlotCondition:
    """Literals on the user or on the item. Each slot is a variable that a constant will replace."""

    steps: tuple[Step, ...]
    slots: tuple[Var, ...]

    def build_literals(self) -> list[Literal]:
        """Return the steps as literals, with a new variable for each numeric argument (see `Measure`)."""
        literals: list[Literal] = []
        for definition, args in self.steps:
            literals.append(build_literal(definition, args, [v for literal in literals for v in literal.variables])[0])
        return literals


class SearchSpace:
    """The rule bodies that the grammar and the modes allow for one target, of at most `length` literals with the
    head.
    """

    default_grammar = "default"
    """The built-in grammar that `grammar(default)` stands for."""

    def __init__(self, symbols: GrammarSymbols, length: int | None) -> None:
        self.symbols, self.target, self.catalog = symbols, symbols.target, symbols.catalog
        settings = symbols.registry.base_engine.kb.settings
        names = settings.grammars or ([] if settings.modes or settings.shapes else ["default"])
        grammars = [
            load_builtin_grammar(self.default_grammar if name == "default" else name, settings) for name in names
        ]
        self.shapes = [(shape, True) for grammar in grammars for shape in grammar.shapes] + [
            (s, False) for s in settings.shapes
        ]
        self.max_body_length = length - 1 if length else 2 * _MAX_CHAIN_LENGTH
        self.allows_negation = settings.options.get("negation") != "off"
        self._depth = 3 if settings.modes else 2
        self._definitions: dict[Predicate, RelationDefinition] = {}
        modes = [(mode, True) for grammar in grammars for mode in grammar.modes] + [
            (mode, False) for mode in settings.modes
        ]
        self._modes = list(
            dict.fromkeys(
                expanded_mode for mode, is_builtin in modes for expanded_mode in self._expand_mode(mode, is_builtin)
            )
        )
        self._refinements: dict[tuple[tuple[Var, str], ...], list[tuple[Refinement, Step, set[Var]]]] = {}
        self._reported_messages: set[str] = set()
        self.timed_out = False
        """Whether the deadline of `enumerate_templates` cut the enumeration short."""
        self._types = {predicate: definition.types for predicate, definition in self._definitions.items()}

    def _expand_mode(self, mode: Mode, is_builtin: bool) -> Iterator[Mode]:
        """Yield `mode` for each relation that its predicate stands for, unless a user id would be a constant."""
        for definition in self.symbols.resolve_symbol(mode.predicate, as_symbol=is_builtin):
            marks = tuple(map(str, to_stored_order(definition, mode.argument_modes)))
            names_a_user = any(
                mark == "c" and type_name == self.catalog.user_type
                for mark, type_name in zip(marks, definition.types, strict=False)
            )
            if len(marks) == len(definition.types) and not names_a_user:
                self._definitions.setdefault(Predicate(definition.name, len(marks)), definition)
                yield Mode(definition.name, marks)

    def enumerate_templates(self, deadline: Deadline) -> list[RuleTemplate]:
        """Return the rules without constants that are enumerated before `deadline`. The first one covers every item.

        Chains from user to item get an eighth of the remaining time, and `timed_out` records whether it expired.
        """
        base = [(self.symbols.registry.get_definition(ANY_ITEM, self.target.name), (ITEM,))]
        candidates = [replace(self.build_template(base), is_essential=True)]
        candidates += [
            template
            for shape, is_builtin in self.shapes
            for template in self._instantiate_shape(shape, is_builtin, deadline)
        ]
        candidates += [
            self.build_template([(definition, (USER, ITEM))])
            for definition in self.symbols.registry.definitions.values()
            if definition.family.is_always_searched and definition.domains[0] == self.target.name
        ]
        # Chains are useless without fitted weights, so most of the remaining time is reserved for those.
        chain_deadline = Deadline(deadline.remaining / 8)
        chains = self._limit_chains(self._enumerate_chains(chain_deadline), "chains from user to item")
        self.timed_out = chain_deadline.has_expired
        templates = (self.build_template(self._replace_joins(steps)) for steps in chains)
        candidates += [template for template in templates if self._is_supported(template.body)]
        return list({(template.head, template.body): template for template in candidates[::-1]}.values())[::-1]

    def _limit_chains[Chain](self, chains: Iterable[Chain], description: str) -> list[Chain]:
        """Return the first `_MAX_CHAINS` of `chains`, which come shortest first."""
        first_chains = list(islice(chains, _MAX_CHAINS + 1))
        if len(first_chains) > _MAX_CHAINS:
            self._report_once(f"The modes allow over {_MAX_CHAINS:,} {description}; only the shortest are searched")
        return first_chains[:_MAX_CHAINS]

    def _is_supported(self, body: Iterable[Literal]) -> bool:
        """Return False for a body that reads single other users, unless `min_support` is 1."""
        registry = self.symbols.registry
        if registry.min_support == 1 or not reads_other_user(body, USER, registry):
            return True
        self._report_once("Skipping rules that read another user's facts uncounted; --min-support 1 allows them")
        return False

    def _report_once(self, message: str) -> None:
        """Log `message` at info level, unless this search space has already logged it."""
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            log.info("%s", message)

    def adapt_steps(self, steps: Sequence[Step], is_veto: bool) -> Sequence[Step]:
        """Return `steps` with the item's popularity if the grammar has shapes, except in a veto."""
        if not self.shapes or is_veto:
            return steps
        popularity = self.symbols.registry.get_definition(POPULARITY, self.target.name)
        return [*(step for step in steps if step[0].family is not ANY_ITEM), (popularity, (ITEM,))]

    def build_template(
        self,
        steps: Sequence[Step],
        window_size: int = _MODE_WINDOW,
        is_veto: bool = False,
        tests: Sequence[Literal] = (),
    ) -> RuleTemplate:
        """Return the rule for `steps` and `tests`, with a variable for each measure."""
        steps = self.adapt_steps(steps, is_veto)
        body: list[Literal] = []
        powers: dict[Var, float] = {}
        join_variables = {arg for _, args in steps for arg in args if isinstance(arg, Var)}
        for definition, args in steps:
            literal, literal_powers = build_literal(definition, args, {*join_variables, *powers})
            body.append(literal)
            if (
                RECENCY_RANK in literal_powers
                and not self.symbols.registry.item_features[definition.domains[0]].is_ordered
            ):
                window_size, literal_powers = max(window_size, _UNORDERED_WINDOW), {**literal_powers, RECENCY_RANK: 0.0}
            elif RECENCY_RANK in literal_powers and definition.domains[0] != self.target.name:
                literal_powers[RECENCY_RANK] = _CROSS_DOMAIN_RECENCY_POWER
            body += [make_window_literal(window_size)] if RECENCY_RANK in literal_powers else []
            powers |= literal_powers
        if len(steps) == 1 and Var("Fans") in powers:
            powers[Var("Fans")] = 1.0
        elif Var("Fans") in powers and any(definition.family.is_content_based for definition, _ in steps):
            powers[Var("Fans")] = _CONTENT_POPULARITY_POWER
        return RuleTemplate(Literal(self.target.predicate.name, (USER, ITEM), is_veto), (*body, *tests), powers)

    def _instantiate_shape(self, shape: Rule, is_builtin: bool, deadline: Deadline) -> Iterator[RuleTemplate]:
        """Yield a rule for each combination of relations that the symbols of `shape` stand for and whose types join."""
        user, item = shape.head.args if len(shape.head.args) == 2 else (None, None)
        if not isinstance(user, Var) or not isinstance(item, Var) or user == item:
            location = self.symbols.registry.base_engine.kb.settings.get_location("shape", shape)
            raise InputError(
                f"the head of a shape needs two distinct variables, as in like(U,I); got {shape.head}", *location
            )
        if shape.head.name not in ("like", self.target.predicate.name) or len(shape.body) > self.max_body_length:
            return
        renamings = {var: make_unused_variable(var.name, [*shape.variables, USER, ITEM]) for var in (USER, ITEM)}
        body = [literal.substitute({**renamings, user: USER, item: ITEM}) for literal in shape.body]
        tests = [literal for literal in body if literal.is_infix or literal.negated]
        choices: list[tuple[list[Step], dict[Term, str]]] = [
            ([], {USER: self.catalog.user_type, ITEM: self.target.item_type})
        ]
        window_size = _MODE_WINDOW
        for literal in (literal for literal in body if literal not in tests):
            args, predicate = literal.args, literal.predicate
            windowed = (
                self.symbols.families.get(literal.name, STORED_FACTS).has_window
                and len(args) == 3
                and (is_builtin or self.symbols.is_symbol(predicate))
            )
            if windowed:
                args, window_size = (
                    args[:2],
                    int(args[2]) if isinstance(args[2], str) and args[2].isdecimal() else window_size,
                )
            definitions = (
                self.symbols.resolve_symbol(predicate, windowed, is_builtin)
                if not (is_builtin and deadline.has_expired)
                else []
            )
            choices = [
                extended
                for choice in choices
                if not deadline.has_expired
                for definition in definitions
                if (extended := _append_step(choice, definition, args))
            ]
        for steps, _ in choices:
            if not deadline.has_expired and self._is_useful(steps):
                template = self.build_template(self._replace_group_join(steps), window_size, shape.head.negated, tests)
                yield from [template] if self._is_supported(template.body) else []

    def _is_useful(self, steps: Sequence[Step]) -> bool:
        """Return False for `steps` that cannot predict a like in the target domain, or that duplicate a better rule."""
        attributes = [definition.attribute for definition, _ in steps]
        for definition, args in steps:
            if definition.family.requires_attribute_literal and attributes.count(definition.attribute) < 2:
                return False
            is_target = definition.domains[:1] == (self.target.name,)
            if is_target and definition.family.has_window and args == (USER, ITEM) and not self.catalog.repeats:
                return False
            if definition.family.source_domains == ("other" if is_target else "target"):
                return False
            if (
                definition.compute
                and definition.domains
                and definition.domains[-1] != self.target.name
                and args[-1] == ITEM
            ):
                return False
        return True

    def _get_refinements(self, scope: dict[Var, str], deadline: Deadline) -> list[tuple[Refinement, Step, set[Var]]]:
        """Return each literal that may extend `scope`, with its step and its bound variables; none after `deadline`."""
        if deadline.has_expired:
            return []
        if (key := tuple(scope.items())) not in self._refinements:
            self._refinements[key] = [
                (refinement, (self._definitions[refinement.literal.predicate], refinement.literal.args), set(bound))
                for refinement in enumerate_refinements(scope, self._modes, self._types)
                if len(bound := [arg for arg in refinement.literal.args if arg in scope]) == len(set(bound))
            ]
        return self._refinements[key]

    def _enumerate_chains(self, deadline: Deadline) -> Iterator[list[Step]]:
        """Yield the distinct chains from user to item, shortest first, grown from both ends until one literal joins
        them.
        """

        dead_ends: set[tuple[str, str, int]] = set()  # The types of two ends that no chain of that length joins.

        def extend_chain(ends: tuple[Var, Var], scope: dict[Var, str], length: int) -> Iterator[list[Step]]:
            if (key := (scope[ends[0]], scope[ends[1]], length)) in dead_ends:
                return
            is_dead_end = True
            for refinement, step, bound in self._get_refinements(scope, deadline):
                if refinement.slots or not bound or not bound <= set(ends):
                    continue
                if length == 1 and len(bound) == 2:
                    is_dead_end = False
                    yield [step]
                for var, _ in refinement.new_variables if length > 1 and len(bound) == 1 else ():
                    is_left = bound == {ends[0]}
                    for rest in extend_chain(
                        (var, ends[1]) if is_left else (ends[0], var), refinement.extend_scope(scope), length - 1
                    ):
                        is_dead_end = False
                        yield [step, *rest] if is_left else [*rest, step]
            if is_dead_end:
                dead_ends.add(key)

        scope = {USER: self.catalog.user_type, ITEM: self.target.item_type}
        visited: set[tuple[Step, ...]] = set()
        for length in range(1, min(max(self.max_body_length, 1), _MAX_CHAIN_LENGTH) + 1):
            for steps in map(_rename_variables, extend_chain((USER, ITEM), scope, length)):
                if tuple(steps) not in visited and self._is_useful(steps):
                    visited.add(tuple(steps))
                    yield steps

    def _replace_group_join(self, steps: list[Step]) -> list[Step]:
        """Replace a final `friend(U,V), liked(V,I)` or `userAge(V,A), liked(V,I)` by its counted relation."""
        registry = self.symbols.registry
        if registry.min_support == 1 or len(steps) < 2:
            return steps
        (selector, selector_args), (rating, (member, *items)) = steps[-2:]
        keys = tuple(arg for arg in selector_args if arg != member)
        if not rating.family.is_like or (rating.domains, items) != ((self.target.name,), [ITEM]) or member == USER:
            return steps
        if len(keys) != 1 or member not in selector_args or any(member in args for _, args in steps[:-2]):
            return steps
        for link in registry.definitions.values():
            is_match = (
                link.group_predicate == (selector.uncertain_predicate or selector.predicate)
                and link.domains == rating.domains
            )
            if is_match and (link.attribute or selector_args[1] == member):
                return [*steps[:-2], (link, (*keys, ITEM))]
        return steps

    def _replace_joins(self, steps: list[Step]) -> list[Step]:
        """Add the `Measure` arguments to the history literal, and replace joins over users or many items by counts."""
        steps = self._replace_group_join(steps)
        registry, (first, args) = self.symbols.registry, steps[0]
        if first.family.has_window and args[0] == USER:
            steps = [(registry.get_definition(first.family, first.domains[0]), args), *steps[1:]]
        if len(steps) > 2 and all(step[0].family.is_like for step in steps[-2:]) and steps[-2][1][0] == steps[-1][1][0]:
            source, (_, shared_item) = steps[-2]
            link = next(
                definition
                for definition in registry.definitions.values()
                if definition.family.counts_co_ratings and definition.domains == (*source.domains, self.target.name)
            )
            steps = [*steps[:-2], (link, (shared_item, ITEM))]
        last, args = steps[-1]
        features = registry.item_features[self.target.name].attributes.get(last.predicate)
        if features is not None and features.column_counts.max(initial=0) > _MAX_ITEMS_PER_VALUE:
            index = next(
                entry
                for entry in registry.definitions.values()
                if entry.family.indexes_attribute and entry.attribute and entry.attribute.predicate == last.predicate
            )
            steps = [*steps[:-1], (index, (*(arg for arg in args if arg != ITEM), ITEM))]
        return steps

    def enumerate_conditions(self, root: Var, deadline: Deadline) -> list[SlotCondition]:
        """Return the chains of literals that start at `root` (the user or the item) and end in a constant or a test."""
        root_type = self.catalog.user_type if root == USER else self.target.item_type

        def extend_condition(
            steps: tuple[Step, ...], slots: tuple[Var, ...], end: Var, scope: dict[Var, str], length: int
        ) -> Iterator[SlotCondition]:
            for refinement, (definition, args), bound in self._get_refinements(scope, deadline):
                if bound != {end} or (root == ITEM and self.catalog.user_type in definition.types):
                    continue
                names: dict[Term, Var] = {slot: Var(f"{slot}_{len(steps)}") for slot, _ in refinement.slots}
                extended = (*steps, (definition, tuple(names.get(arg, arg) for arg in args)))
                if len(extended) < length:
                    for var, _ in refinement.new_variables:
                        yield from extend_condition(
                            extended, (*slots, *names.values()), var, refinement.extend_scope(scope), length
                        )
                elif refinement.slots or not refinement.new_variables or not (steps or definition.family.has_window):
                    yield SlotCondition(extended, (*slots, *names.values()))

        lengths = range(1, min(self._depth, max(self.max_body_length, 1)) + 1)
        conditions = (
            condition for length in lengths for condition in extend_condition((), (), root, {root: root_type}, length)
        )
        return [c for c in self._limit_chains(conditions, "conditions") if self._is_supported(c.build_literals())]


def _append_step(
    choice: tuple[list[Step], dict[Term, str]], definition: RelationDefinition, args: Sequence[Term]
) -> tuple[list[Step], dict[Term, str]] | None:
    """Return the steps and variable types of `choice` with one more step, or None if the types of `args` conflict."""
    steps, types = choice[0], dict(choice[1])
    args = to_stored_order(definition, args)
    fits = len(args) == len(definition.types) and all(
        types.setdefault(a, t) == t for a, t in zip(args, definition.types, strict=True)
    )
    return ([*steps, (definition, args)], types) if fits else None


def _rename_variables(steps: Sequence[Step], used_variables: Sequence[Var] = ()) -> list[Step]:
    """Return `steps` with variables named after their types, which also makes equivalent chains equal."""
    names: dict[Term, Var] = {USER: USER, ITEM: ITEM}
    for definition, args in steps:
        for arg, type_name in zip(args, definition.types, strict=True):
            if isinstance(arg, Var) and arg not in names:
                name = to_name_suffix(type_name)
                names[arg] = make_unused_variable(
                    name if name[:1].isalpha() else "X", [*names.values(), *used_variables, Var("P")]
                )
    return [(definition, tuple(names.get(arg, arg) for arg in args)) for definition, args in steps]


def fill_condition(condition: SlotCondition, constants: Sequence[str], used_variables: Sequence[Var]) -> list[Step]:
    """Return the steps of `condition` with `constants` in its slots, and variables that avoid `used_variables`."""
    values: dict[Term, Term] = dict(zip(condition.slots, constants, strict=True))
    return _rename_variables(
        [(definition, tuple(values.get(arg, arg) for arg in args)) for definition, args in condition.steps],
        used_variables,
    )
