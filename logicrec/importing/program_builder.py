"""Building the program of an import: its facts, the file of each predicate, and its settings."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from logicrec.common.arrays import Codes, Mask
from logicrec.common.errors import InputError
from logicrec.common.parallel import map_in_threads
from logicrec.data.event_log import EVENT_ARGUMENT_TYPES
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.numeric_attributes import encode_value
from logicrec.data.predicates import (
    get_exact_predicate,
    get_filtered_id_predicate,
    get_rating_predicate,
    get_time_predicate,
    get_title_predicate,
    get_value_predicate,
    is_exact_name,
    is_rating_name,
    is_title_name,
    make_event_predicate_name,
)
from logicrec.data.problog_writer import format_fact_blocks
from logicrec.data.relation import Relation
from logicrec.importing.attributes import EntityDescriptions
from logicrec.importing.event_facts import encode_event_arguments, find_event_arguments, intern_column, narrow_numbers
from logicrec.importing.events import Events
from logicrec.importing.rating_filters import find_highest_ratings
from logicrec.importing.ratings import Ratings
from logicrec.logic.constants import encode_atom, encode_constant
from logicrec.logic.declarations import format_event_types
from logicrec.logic.settings import EventType
from logicrec.logic.terms import Predicate
from logicrec.tables.numbers import format_number
from logicrec.tables.table import EncodedColumn

USER = "user"
_EXACT_VALUES_FILE = "exact_values.pl"
_FILTERED_USERS_FILE = "filtered_users.pl"
_RELATIONS_FILE = "relations.pl"
# Settings, and built-in or library predicates of two arguments, that a relation might plausibly be named after.
_RESERVED_NAMES = frozenset(
    {"option", "context", "evidence", "call", "clause", "member", "length", "succ", "sort", "last", "reverse", "subset"}
)


def to_camel_case(text: str) -> str:
    """Convert `text` such as `Release year` to `releaseYear`. The result is empty without a Latin letter or digit."""
    words = re.findall(r"[A-Za-z0-9]+", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)))
    words = [word.lower() if word.isupper() else word for word in words]
    return "".join(_capitalize(word) if index else word[0].lower() + word[1:] for index, word in enumerate(words))


def to_domain_name(text: str) -> str:
    """Return `text` as an unquoted atom that can name a domain, or raise `InputError`."""
    name = text if encode_atom(text) == text else to_camel_case(text)
    if encode_atom(name) != name or name == USER:
        raise InputError(f"{text!r} cannot name a domain; use a word in Latin letters other than user, such as music")
    return name


def _capitalize(word: str) -> str:
    """Return `word` with its first character in upper case and the rest unchanged."""
    return word[:1].upper() + word[1:]


@dataclass(eq=False)
class ProgramBuilder:
    """Accumulates the facts and settings of an import, and writes them as files or returns a knowledge base."""

    domains: list[str]
    kb: KnowledgeBase = field(default_factory=KnowledgeBase)
    files: dict[str, list[Predicate]] = field(default_factory=dict)
    scales: dict[str, str] = field(default_factory=dict)
    """What each domain's scale means, for the settings' comments."""

    def __post_init__(self) -> None:
        self._names = {get_title_predicate(entity_type).name for entity_type in (*self.domains, USER)}
        self._names |= {
            predicate.name
            for rating in map(get_rating_predicate, self.domains)
            for predicate in (rating, get_time_predicate(rating))
        }
        self._id_codes: dict[int, tuple[list[str], Codes]] = {}
        self._requests: dict[str, Predicate] = {}
        self.kb.settings.grammars.append("default")
        self.kb.settings.options["objective"] = "ranking"

    def _intern_column(self, cells: EncodedColumn, encode: Callable[[str], str] = encode_constant) -> Codes:
        """Return the symbol code of each of `cells`, interning the constants that `encode` returns."""
        if encode is not encode_constant:
            return intern_column(self.kb.symbols, cells, encode)
        # A log's likes and events share their lists of ids, so each id is encoded once.
        _, codes = self._id_codes.setdefault(id(cells.values), (cells.values, np.full(len(cells.values), -1, np.int32)))
        new_codes = np.flatnonzero((cells.count_values() > 0) & (codes < 0))
        codes[new_codes] = self.kb.symbols.intern_all(encode(cells.values[code]) for code in new_codes.tolist())
        return codes.take(cells.codes)

    def _add_relation(self, file: str, predicate: Predicate, relation: Relation, types: tuple[str, ...] = ()) -> None:
        """Add `relation` and its argument `types` to the knowledge base, to be written to `file`, unless it is
        empty.
        """
        if len(relation):
            self.kb.relations[predicate] = relation
            self.files.setdefault(file, []).append(predicate)
            if types:
                self.kb.settings.types[predicate] = types

    def _allocate_predicate(self, entity_type: str, word: str, arity: int) -> Predicate:
        """Return a predicate named after `entity_type` and `word`, with a number appended if that name is in use."""
        name, number = entity_type + _capitalize(word), 1
        while name in self._names:
            number += 1
            name = f"{entity_type}{_capitalize(word)}{number}"
        self._names.add(name)
        return Predicate(name, arity)

    def _get_value_type(self, word: str) -> str:
        """Columns of the same name share a type, so that rules can join them across domains."""
        word = word if word[0].isalpha() else f"value{word}"
        while word == USER or word in self.domains or encode_atom(word) != word:
            word += "Value"
        return word

    def add_ratings(self, domain: str, ratings: Ratings, latest: Mask, repeats: bool) -> None:
        """Add the facts of the `ratings` of `domain`. `latest` marks the last row of each user and item.

        Without `repeats`, only those rows leave facts. With it, every row leaves its time, a pair's rating is its
        highest, and each row of a pair with differing ratings leaves its own value.
        """
        settings, rated, file = self.kb.settings, get_rating_predicate(domain), f"{domain}_ratings.pl"
        users, items = self._intern_column(ratings.users), self._intern_column(ratings.items)
        latest_rows = slice(None) if latest.all() else latest
        probabilities, is_mixed = find_highest_ratings(ratings, latest) if repeats else (ratings.probabilities, None)
        probabilities = probabilities[latest_rows]
        relation = Relation(
            (users[latest_rows], items[latest_rows]), None if (probabilities == 1).all() else probabilities
        )
        self._add_relation(file, rated, relation, (USER, domain))
        settings.ratings.append(rated)
        settings.targets.append(rated)
        settings.options[f"{domain}_scale"] = str(ratings.scale)
        self.scales[domain] = ratings.scale.description
        events = np.ones(len(ratings), bool) if repeats else latest
        times = np.arange(1.0, len(ratings) + 1) if ratings.times is None and repeats else ratings.times
        if times is not None:
            timed = events & ~np.isnan(times)
            rows = slice(None) if timed.all() else timed
            columns = (users[rows], items[rows], narrow_numbers(times[rows]))
            self._add_relation(f"{domain}_times.pl", get_time_predicate(rated), Relation(columns))
            if is_mixed is not None and (is_mixed := is_mixed & timed).any():
                values = (narrow_numbers(times[is_mixed]), ratings.probabilities[is_mixed])
                types = (USER, domain, EVENT_ARGUMENT_TYPES["time"], EVENT_ARGUMENT_TYPES["rating"])
                facts = Relation((users[is_mixed], items[is_mixed], *values))
                self._add_relation(f"{domain}_times.pl", get_value_predicate(rated), facts, types)
        for position, (column, cells) in enumerate(ratings.contexts.items(), 1):
            stated = events & cells.get_nonempty_mask()
            if not stated.any():
                continue
            word = to_camel_case(column) or f"context{position}"
            stored, kind = self._allocate_predicate(rated.name, word, 3), self._get_value_type(word)
            if word not in self._requests:
                self._requests[word] = self._allocate_predicate(USER, word, 2)
            facts = Relation((users[stated], items[stated], self._intern_column(cells.take(stated), encode_value)))
            self._add_relation(f"{domain}_contexts.pl", stored, facts, (USER, domain, kind))
            settings.types[self._requests[word]] = (USER, kind)
            settings.contexts[stored] = self._requests[word]

    def add_events(self, domain: str, events: Events) -> dict[str, Predicate]:
        """Add one predicate for each event type of `domain`, and return the predicates by the type's name."""
        users, items = (self._intern_column(events.texts[role]) for role in ("user", "item"))
        details = replace(events, texts={n: c for n, c in events.texts.items() if n in ("item", "order", "session")})
        types, predicates = events.texts["type"], {}
        for position, (name, role) in enumerate(events.roles.items(), 1):
            rows = np.flatnonzero(types.codes == types.values.index(name))
            if not len(rows):
                continue
            typed_events = details.take(rows)
            arguments, word = find_event_arguments(typed_events), to_camel_case(name)
            word = word if word[:1].isalpha() else f"event{word or position}"
            predicate = self._allocate_predicate(make_event_predicate_name(word, domain), "", 2 + len(arguments))
            facts = Relation(
                (users[rows], items[rows], *encode_event_arguments(self.kb.symbols, typed_events, arguments))
            )
            argument_types = (USER, domain, *map(EVENT_ARGUMENT_TYPES.__getitem__, arguments))
            self._add_relation(f"{domain}_events.pl", predicate, facts, argument_types)
            self.kb.settings.event_types[predicate], predicates[name] = EventType(name, role), predicate
        return predicates

    def add_id_pairs(self, name: str, types: tuple[str, ...], columns: Sequence[EncodedColumn]) -> None:
        """Add the predicate `name` with the argument `types`. Raise `InputError` if `name` is invalid or in use."""
        if not re.fullmatch(r"[a-z][A-Za-z0-9_]*", name) or encode_atom(name) != name:
            raise InputError(f"{name!r} cannot name a relation; write NAME=FILE with a name such as friend or sequelOf")
        is_reserved = name in _RESERVED_NAMES or is_rating_name(name) or is_title_name(name) or is_exact_name(name)
        if is_reserved or name in self._names:
            raise InputError(f"{name!r} cannot name a relation, because that predicate has another meaning")
        self._names.add(name)
        relation = Relation(tuple(map(self._intern_column, columns)))
        self._add_relation(_RELATIONS_FILE, Predicate(name, 2), relation, types)

    def add_filtered_users(self, user_ids: list[str], flags: str) -> None:
        """Record that the count filters `flags` removed `user_ids`, so that a request for one of them can say so."""
        if user_ids:
            relation = Relation((self._intern_column(EncodedColumn.from_texts(user_ids)),))
            self._add_relation(_FILTERED_USERS_FILE, get_filtered_id_predicate(USER), relation, (USER,))
            self.kb.settings.options["user_filters"] = flags

    def add_descriptions(self, entity_type: str, descriptions: EntityDescriptions) -> dict[str, Predicate]:
        """Add the titles and attributes of the items or users of `entity_type`. Return the predicate of each column."""
        file = "users.pl" if entity_type == USER else f"{entity_type}_items.pl"
        untitled = set(descriptions.get_undescribed_ids())
        titled = [text for text in descriptions.ids if text in descriptions.titles or text in untitled]
        titles = EncodedColumn.from_texts([descriptions.titles.get(text, text) for text in titled])
        relation = Relation(
            (self._intern_column(EncodedColumn.from_texts(titled)), self._intern_column(titles, encode_atom))
        )
        self._add_relation(file, get_title_predicate(entity_type), relation)
        predicates = {}
        for position, (column, (entity_ids, values)) in enumerate(descriptions.attributes.items(), 1):
            word = to_camel_case(column) or f"attribute{position}"
            predicates[column] = self._allocate_predicate(entity_type, word, 2)
            relation = Relation((self._intern_column(entity_ids), self._intern_column(values, encode_value)))
            self._add_relation(file, predicates[column], relation, (entity_type, self._get_value_type(word)))
        for column, (entity_ids, numbers) in descriptions.exact_values.items():
            relation = Relation((self._intern_column(entity_ids), self._intern_column(numbers, str)))
            self._add_relation(_EXACT_VALUES_FILE, get_exact_predicate(predicates[column]), relation)
        return predicates

    def write_files(self, directory: Path) -> None:
        """Write the fact files and `settings.pl` into `directory`."""

        def write_file(name: str) -> None:
            with open(directory / name, "wb") as file:
                for predicate in self.files[name]:
                    file.writelines(format_fact_blocks(self.kb.symbols, predicate, self.kb.relations[predicate]))

        list(map_in_threads(write_file, self.files))
        (directory / "settings.pl").write_text(self.format_settings(), encoding="utf-8", newline="\n")

    def to_knowledge_base(self) -> KnowledgeBase:
        """Return the knowledge base that loading the written files would give, in which the settings are also facts."""
        declared = KnowledgeBase.parse(self.format_settings(consults=False))
        codes = self.kb.symbols.intern_all(declared.symbols.constants)
        relations = dict(self.kb.relations)
        for predicate, relation in declared.relations.items():
            columns = tuple(codes[column] if column.dtype == np.int32 else column for column in relation.columns)
            relations[predicate] = Relation(columns, relation.probabilities)
        return replace(self.kb, relations=relations, settings=declared.settings)

    def format_settings(self, consults: bool = True) -> str:
        """Return the text of `settings.pl`; without `consults`, omit the directives that load the fact files."""
        settings = self.kb.settings
        options = settings.options
        # The exact values come last, so that they do not change the codes of the constants that learning reads.
        file_names = sorted(self.files, key=_EXACT_VALUES_FILE.__eq__)
        sections = {
            "The facts. Consult files of your own here too, or write facts and rules below.": [
                f":- consult({encode_atom(file)})." for file in file_names if consults
            ],
            "The types of the facts that rules may use. Remove a line to keep an attribute out of the rules.": [
                f"base({predicate.name}({','.join(types)}))." for predicate, types in settings.types.items()
            ],
            "The predicates that hold ratings.": [f"ratings({predicate})." for predicate in settings.ratings],
            "The circumstances of each rating, and the fact by which a request states its own.": [
                f"context({stored},{request})." for stored, request in settings.contexts.items()
            ],
            "The event types. The positive ones are also in the ratings; import again to change a role.": [
                f"{declaration}." for declaration in format_event_types(settings)
            ],
            "What to recommend. `logicrec learn --target` picks one of these.": [
                f"learn({predicate})." for predicate in settings.targets
            ],
            "The shapes of rule to search. Add mode/1 lines for shapes of your own.": ["grammar(default)."],
            "Learn for top-N lists; `accuracy` learns to classify instead.": ["option(objective,ranking)."],
            "A rating with this probability or more is a like, and one below it a dislike.": [
                f"option(threshold,{options['threshold']})."
            ],
            "An item may be recommended again to someone who has had it.": (
                ["option(repeats,on)."] if "repeats" in options else []
            ),
            "The items of --exclude-items, which updates leave out too.": (
                [f"option(excluded_items,{encode_atom(options['excluded_items'])})."]
                if "excluded_items" in options
                else []
            ),
            "The filters that removed the users in user_filtered_out/1.": (
                [f"option(user_filters,{encode_atom(options['user_filters'])})."] if "user_filters" in options else []
            ),
            "How ratings became probabilities. Histories and updates are read on the same scale.": [
                f"option({domain}_scale,{_format_option_value(options[f'{domain}_scale'])}).  % {meaning}"
                for domain, meaning in self.scales.items()
            ],
        }
        parts = ["\n".join([f"% {comment}", *lines]) for comment, lines in sections.items() if lines]
        return (
            "\n\n".join(["% Written by `logicrec import`. Edit it freely: no import replaces an edited file.", *parts])
            + "\n"
        )

    def set_options(self, threshold: float, repeats: bool) -> None:
        """Record the like `threshold`, and whether items may be recommended again (`repeats`), in the settings."""
        self.kb.settings.options |= {"threshold": format_number(threshold), **({"repeats": "on"} if repeats else {})}


def _format_option_value(text: str) -> str:
    """Return `text` unchanged if it is an unsigned decimal number, and else as a ProbLog atom."""
    return text if re.fullmatch(r"\d+(\.\d+)?", text) else encode_atom(text)
