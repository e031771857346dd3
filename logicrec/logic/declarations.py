"""Reading `Settings` from declaration facts such as `learn/1` and `base/1`, and formatting them as such facts.

Each `_read_*` function stores one kind of declaration in `settings`, and returns an error message or None.
"""

from collections.abc import Callable, Iterator

from logicrec.common.errors import format_suggestion
from logicrec.logic.constants import canonicalize_token, decode_constant, decode_number, encode_atom
from logicrec.logic.parsing import (
    get_arguments,
    get_goal_predicate,
    get_list_elements,
    has_functor,
    name_anonymous_variables,
    to_literals,
)
from logicrec.logic.settings import EVENT_ROLES, EventType, Mode, Settings, SourceLocation
from logicrec.logic.terms import Compound, Predicate, Rule, Term, format_term, iterate_variables

_ARGUMENT_MODES = ("+", "-", "c")
_EXAMPLE_MODES = ("auto", "balance")


def apply_declaration(settings: Settings, fact: Term, location: SourceLocation) -> None:
    """Store `fact` in `settings` if it is a declaration; append an invalid one to `settings.invalid_declarations`."""
    predicate = get_goal_predicate(fact)
    if predicate in _READERS and (error := _READERS[predicate](settings, *get_arguments(fact), location)):
        settings.invalid_declarations.append((predicate, f"{fact}: {error}", location))


def format_settings(settings: Settings) -> str:
    """Return `settings` as declaration facts, one per line, which parse back unchanged and load in stock ProbLog."""
    return "".join(f"{declaration}.\n" for declaration in _format_declarations(settings))


def format_event_types(settings: Settings) -> list[str]:
    """Return the `event_type/3` declarations of `settings`, without their full stops."""
    return [
        f"event_type({predicate},{encode_atom(name)},{role})"
        for predicate, (name, role) in settings.event_types.items()
    ]


def _format_declarations(settings: Settings) -> Iterator[str]:
    """Yield the text of each declaration in `settings`, without its full stop."""
    for predicate, types in settings.types.items():
        yield f"base({predicate.name}({','.join(map(encode_atom, types))}))" if types else f"base({predicate.name})"
    yield from (f"mode({mode})" for mode in settings.modes)
    yield from (f"ratings({predicate})" for predicate in settings.ratings)
    yield from (f"context({rating},{request})" for rating, request in settings.contexts.items())
    yield from format_event_types(settings)
    yield from (f"grammar({encode_atom(name)})" for name in settings.grammars)
    yield from (f"shape({shape.head},[{', '.join(map(str, shape.body))}])" for shape in settings.shapes)
    for name, value in settings.options.items():
        is_number = decode_number(value) is not None and canonicalize_token(value) == value
        yield f"option({encode_atom(name)},{value if is_number else encode_atom(value)})"
    if settings.example_mode:
        yield f"example_mode({encode_atom(settings.example_mode)})"
    yield from (f"learn({target})" for target in settings.targets)


def _parse_indicator(term: Term) -> Predicate | None:
    """Return the predicate that the term `name/arity` denotes, or None for any other `term`."""
    if has_functor(term, "/", 2):
        name, arity = get_arguments(term)
        if isinstance(name, str) and isinstance(arity, str) and arity.isdecimal() and len(arity) < 5:
            return Predicate(name, int(arity))
    return None


def _parse_template(term: Term) -> tuple[str, tuple[str, ...]] | None:
    """Return the name and the argument texts of a ground `term` such as `parent(person,person)`, else None."""
    if any(iterate_variables([term])) or has_functor(term, "/", 2):
        return None
    return get_goal_predicate(term).name, tuple(decode_constant(format_term(arg)) for arg in get_arguments(term))


def _append_unique[T](settings: Settings, name: str, values: list[T], value: T, location: SourceLocation) -> None:
    """Append `value` of the declaration `name` to `values` and record its `location`, unless it is a duplicate."""
    if value not in values:
        values.append(value)
        settings.source_locations[name, value] = location


def _read_target(settings: Settings, target: Term, location: SourceLocation) -> str | None:
    """Store the `target` of `learn/1` in `settings.targets`; return an error message if it is invalid."""
    predicate = _parse_indicator(target) or (
        get_goal_predicate(target) if get_arguments(target) and _parse_template(target) else None
    )
    if predicate is None:
        return "a target is a name and an arity, as in learn(likeMusic/2)"
    _append_unique(settings, "learn", settings.targets, predicate, location)
    return None


def _read_base(settings: Settings, declaration: Term, location: SourceLocation) -> str | None:
    """Store the argument types of `base/1` in `settings.types`; return an error message if invalid or conflicting."""
    template = _parse_template(declaration)
    if template is None:
        return "give each argument a type in lower case, as in base(likeMusic(user,music))"
    predicate, types = get_goal_predicate(declaration), template[1]
    declared_types = settings.types.setdefault(predicate, types)
    first_location = settings.source_locations.setdefault(("base", predicate), location)
    location_text = (
        f"line {first_location.line}"
        if first_location.path == location.path
        else f"{first_location.path}:{first_location.line}"
    )
    return (
        None
        if declared_types == types
        else f"{predicate} already has the types ({','.join(declared_types)}), from {location_text}"
    )


def _read_mode(settings: Settings, declaration: Term, location: SourceLocation) -> str | None:
    """Store the `declaration` of `mode/1` in `settings.modes`; return an error message if it is invalid."""
    template = _parse_template(declaration)
    if template is None or any(argument_mode not in _ARGUMENT_MODES for argument_mode in template[1]):
        return "mark each argument + (a bound variable), - (a new variable) or c (a constant)"
    _append_unique(settings, "mode", settings.modes, Mode(*template), location)
    return None


def _read_example_mode(settings: Settings, name: Term, location: SourceLocation) -> str | None:
    """Store the `name` of `example_mode/1` in `settings`; return an error message if it is not `auto` or `balance`."""
    if name not in _EXAMPLE_MODES:
        return f"the example mode is auto or balance{format_suggestion(str(name), _EXAMPLE_MODES)}"
    settings.example_mode = str(name)
    settings.source_locations["example_mode", None] = location
    return None


def _read_option(settings: Settings, name: Term, value: Term, location: SourceLocation) -> str | None:
    """Store `option(name, value)` in `settings.options` as text; return an error message if it contains a variable."""
    if any(iterate_variables([name, value])):
        return "an option has no variables; write it in lower case or in quotes"
    settings.options[decode_constant(format_term(name))] = decode_constant(format_term(value))
    settings.source_locations["option", decode_constant(format_term(name))] = location
    return None


def _read_grammar(settings: Settings, name: Term, location: SourceLocation) -> str | None:
    """Store the `name` of `grammar/1` in `settings.grammars`; return an error message if it is not a constant."""
    if not isinstance(name, str):
        return "a grammar is named by an atom"
    _append_unique(settings, "grammar", settings.grammars, decode_constant(name), location)
    return None


def _read_shape(settings: Settings, head: Term, body: Term, location: SourceLocation) -> str | None:
    """Store `shape(head, body)` in `settings.shapes` unless `head` is ground; return an error message if invalid."""
    if not any(iterate_variables([head])):
        return None
    shape_arguments = (
        get_arguments(name_anonymous_variables(Compound("shape", (head, body)))) if get_arguments(head) else ()
    )
    goals = get_list_elements(shape_arguments[1]) if shape_arguments else None
    literals = None if goals is None else to_literals([shape_arguments[0], *goals])
    if literals is None:
        return "a shape is a head and a list of literals, as in shape(like(U,I), [liked(U,J), next(J,I)])"
    _append_unique(settings, "shape", settings.shapes, Rule(literals[0], literals[1:]), location)
    return None


def _read_ratings(settings: Settings, indicator: Term, location: SourceLocation) -> str | None:
    """Store the predicate of `ratings/1` in `settings.ratings`; return an error message if it is not `name/arity`."""
    predicate = _parse_indicator(indicator)
    if predicate is None:
        return "name the predicate with its arity, as in ratings(likeMusic/2)"
    _append_unique(settings, "ratings", settings.ratings, predicate, location)
    return None


def _read_context(settings: Settings, rating: Term, request: Term, location: SourceLocation) -> str | None:
    """Store `context(rating, request)` in `settings.contexts`; return an error message if only one is `name/arity`."""
    rating_predicate, request_predicate = _parse_indicator(rating), _parse_indicator(request)
    if rating_predicate and request_predicate:
        settings.contexts[rating_predicate] = request_predicate
        settings.source_locations["context", rating_predicate] = location
    elif rating_predicate or request_predicate:
        return "name both predicates with their arities, as in context(likeMusicMood/3, userMood/2)"
    return None


def _read_event_type(
    settings: Settings, indicator: Term, name: Term, role: Term, location: SourceLocation
) -> str | None:
    """Store `event_type/3` in `settings.event_types` if it names a predicate; return a message if it is invalid."""
    if (predicate := _parse_indicator(indicator)) is None:
        return None
    if predicate.arity < 3 or not isinstance(name, str) or role not in EVENT_ROLES:
        return f"write event_type(viewMusic/3, view, ROLE), where ROLE is one of {', '.join(EVENT_ROLES)}"
    settings.event_types[predicate] = EventType(decode_constant(name), str(role))
    return None


_READERS: dict[Predicate, Callable[..., str | None]] = {
    Predicate("learn", 1): _read_target,
    Predicate("base", 1): _read_base,
    Predicate("mode", 1): _read_mode,
    Predicate("example_mode", 1): _read_example_mode,
    Predicate("option", 2): _read_option,
    Predicate("grammar", 1): _read_grammar,
    Predicate("shape", 2): _read_shape,
    Predicate("ratings", 1): _read_ratings,
    Predicate("context", 2): _read_context,
    Predicate("event_type", 3): _read_event_type,
}
DECLARATIONS = frozenset(_READERS)
