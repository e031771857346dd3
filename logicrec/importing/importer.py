"""Converting tables of ratings, items and users into a program of facts and settings."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations, filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.common.progress import log
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.importing import rating_filters, value_normalization
from logicrec.importing.attributes import EntityDescriptions, read_descriptions
from logicrec.importing.event_types import get_event_key
from logicrec.importing.events import Events
from logicrec.importing.program_builder import USER, ProgramBuilder, to_camel_case, to_domain_name
from logicrec.importing.ratings import Ratings, parse_ratings
from logicrec.importing.relation_tables import read_id_pairs
from logicrec.importing.row_filters import build_exclusion_test, format_exclusions
from logicrec.importing.summary import DomainSummary, EventSummary, RowCounts, Summary
from logicrec.logic.settings import EVENT_ROLES
from logicrec.tables.headers import ColumnAssigner
from logicrec.tables.options import ImportOptions
from logicrec.tables.reader import Source, read_tables
from logicrec.tables.table import EncodedColumn, Table, format_count, quote_cell

Sources = Mapping[str, Source] | Source
"""For each domain a table or a list of tables. A table on its own is the domain `item`."""
Relations = Mapping[str, Source] | None
"""For each predicate name, optionally followed by types as in `sequelOf:movie,movie`, its tables of id pairs."""
UNNAMED_DOMAIN = "item"
_REPEAT_NOTE_FRACTION = 0.05


def from_frames(ratings: Sources, items: Sources = None, users: Source = None, **options: Any) -> KnowledgeBase:
    """Return the knowledge base that `import_tables` would write. `options` are the fields of `ImportOptions`."""
    program, summary = build_program(ratings, items, users, **options)
    log.info("%s", summary)
    return program.to_knowledge_base()


def build_program(
    ratings: Sources, items: Sources, users: Source, relations: Relations = None, **options: Any
) -> tuple[ProgramBuilder, Summary]:
    """Return the facts and settings for the tables, and a summary. `options` are the fields of `ImportOptions`."""
    return _Importer(ImportOptions.from_keywords(options)).import_sources(ratings, items, users, relations)


def _to_source_list(sources: Source) -> list[Source]:
    """Return `sources`, which is `None`, one source, a list or a tuple, as a list."""
    return [] if sources is None else list(sources) if isinstance(sources, list | tuple) else [sources]


def _group_by_domain(sources: Sources, default: str) -> dict[str, list[Source]]:
    """Return `sources` by normalized domain name. Those without a name belong to the domain `default`."""
    grouped: dict[str, list[Source]] = {}
    for name, domain_sources in (sources if isinstance(sources, Mapping) else {"": sources}).items():
        if _to_source_list(domain_sources):
            grouped.setdefault(to_domain_name(str(name) or default), []).extend(_to_source_list(domain_sources))
    return grouped


def _count_kept_rows(ratings: Ratings) -> int:
    """Return the number of events of `ratings` if it has events, and else the number of ratings."""
    return len(ratings if ratings.events is None else ratings.events)


def _list_ids(domains: Iterable[Ratings], role: str) -> list[str]:
    """Return the distinct ids of `role`, which is `user` or `item`, in the ratings and events of `domains`."""
    columns = [
        ratings.events.texts[role] if ratings.events is not None else ratings.users if role == "user" else ratings.items
        for ratings in domains
    ]
    return list(dict.fromkeys(text for column in columns for text in column.get_used_values()))


def _group_ids_by_type(domains: Mapping[str, Ratings]) -> dict[str, set[str]]:
    """Return the ids in the ratings and events of `domains`, under `user` and under the name of each domain."""
    item_ids = {name: set(_list_ids([ratings], "item")) for name, ratings in domains.items()}
    return {USER: set(_list_ids(domains.values(), "user")), **item_ids}


class _Importer:
    """The state of one import: its options, its summary, and the requested columns that no table has matched yet."""

    def __init__(self, options: ImportOptions) -> None:
        self.options, self.summary = options, Summary(repeats_kept=options.repeats)
        self.unmatched = dict.fromkeys(options.named_columns)
        self.column_names: list[str] = []

    def import_sources(
        self, ratings: Sources, items: Sources, users: Source, relations: Relations
    ) -> tuple[ProgramBuilder, Summary]:
        """Read and filter all tables, and return their facts and a summary."""
        options = self.options
        rating_sources = _group_by_domain(ratings, UNNAMED_DOMAIN)
        names = list(rating_sources)
        if not names:
            raise InputError("there are no ratings to import")
        if len({name.lower() for name in names}) < len(names):
            raise InputError(f"two of the domains {', '.join(names)} differ only in case")
        item_sources = _group_by_domain(items, names[0] if len(names) == 1 else UNNAMED_DOMAIN)
        scales = self._resolve_scales(names)
        for name in (*item_sources, *scales):
            if name not in names:
                hint = format_suggestion(name, names) or f"; write DOMAIN=..., with one of {', '.join(names)}"
                raise InputError(f"the domain {name} has no ratings{hint}")
        item_tables = {name: self._read_tables(sources, f"{name} items") for name, sources in item_sources.items()}
        user_tables = self._read_tables(_to_source_list(users), "users")
        if relations is not None and not isinstance(relations, Mapping):
            raise InputError("relations must map each predicate name to its table, as in {'friend': 'friends.csv'}")
        relation_tables = {
            name: self._read_tables(_to_source_list(sources), name)
            for name, sources in (relations or {}).items()
            if _to_source_list(sources)
        }
        domains = {
            name: self._read_ratings(name, sources, scales.get(name)) for name, sources in rating_sources.items()
        }
        for name in self.unmatched:
            raise InputError(f"no table has a column {quote_cell(name)}{format_suggestion(name, self.column_names)}")
        self._check_event_names(domains)
        rating_filters.unify_user_codes(domains)
        item_ids = {name: set(_list_ids([domains[name]], "item")) for name in item_tables}
        filter_flags = rating_filters.format_count_filters(options)
        user_ids = _list_ids(domains.values(), "user") if filter_flags or user_tables else []
        unfiltered_ids = _group_ids_by_type(domains) if relation_tables else {}
        latest = self._apply_filters(domains)

        program = ProgramBuilder(names)
        program.set_options(options.threshold, options.repeats)
        if options.exclude_items:
            program.kb.settings.options["excluded_items"] = format_exclusions(options)
        for name, domain_ratings in domains.items():
            self._normalize_contexts(domain_ratings)
            program.add_ratings(name, domain_ratings, latest[name], options.repeats)
        for name, domain_ratings in domains.items():
            if domain_ratings.events is not None:
                self._add_events(program, name, domain_ratings.events)
        for name, tables in item_tables.items():
            self._add_items(program, name, tables, item_ids[name], domains[name])
        for name, domain_ratings in domains.items():
            if name not in item_tables and (tables := domain_ratings.title_tables):
                logged_ids = {text for table in tables for text in table.encode_column(0).values}
                self._add_items(program, name, tables, logged_ids, domain_ratings)
        kept_user_ids = set(_list_ids(domains.values(), "user")) if filter_flags else set()
        if user_tables:
            descriptions = read_descriptions(user_tables, USER, set(user_ids), options)
            self._add_descriptions(
                program, USER, descriptions.select_ids(kept_user_ids) if filter_flags else descriptions
            )
        program.add_filtered_users(
            [user for user in user_ids if filter_flags and user not in kept_user_ids], filter_flags
        )
        if relation_tables:
            self._add_id_pairs(program, relation_tables, unfiltered_ids, _group_ids_by_type(domains))
        self._fill_summary(program, domains, latest)
        return program, self.summary

    def _add_id_pairs(
        self,
        program: ProgramBuilder,
        tables: dict[str, list[Table]],
        unfiltered_ids: dict[str, set[str]],
        kept_ids: dict[str, set[str]],
    ) -> None:
        """Add the relations in `tables`, without excluded items and the `unfiltered_ids` that are not `kept_ids`."""
        is_excluded = build_exclusion_test(self.options)

        def is_removed(entity_type: str, text: str) -> bool:
            is_filtered = text in unfiltered_ids[entity_type] and text not in kept_ids[entity_type]
            return is_filtered or (entity_type != USER and is_excluded(text))

        for specification, relation_tables in tables.items():
            pairs = read_id_pairs(specification, relation_tables, unfiltered_ids, is_removed, self.options)
            program.add_id_pairs(pairs.name, pairs.types, pairs.columns)
            self.summary.notes += [f"{table.source}: {note}" for table in relation_tables for note in table.notes]
            self.summary.notes.append(pairs.note)

    def _check_event_names(self, domains: dict[str, Ratings]) -> None:
        """Warn of each event type in the options that no domain has."""
        names = [name for ratings in domains.values() if ratings.events is not None for name in ratings.events.roles]
        for flag, requested_names in (
            ("positive", self.options.positive_events),
            ("negative", self.options.negative_events),
        ):
            for name in requested_names:
                if get_event_key(name) not in map(get_event_key, names):
                    hint = format_suggestion(name, names) if names else "; name the event types with --event-column"
                    emit_warning(f"--{flag}-events names {name!r}, which no row has{hint}")

    def _add_events(self, program: ProgramBuilder, domain: str, events: Events) -> None:
        """Add the facts of `events` to `program`, and each event type's role, count and predicate to the summary."""
        counts = dict(zip(events.texts["type"].values, events.texts["type"].count_values().tolist(), strict=True))
        predicates = program.add_events(domain, events)
        names = sorted(predicates, key=lambda name: (EVENT_ROLES.index(events.roles[name]), -counts[name]))
        self.summary.events[domain] = {
            name: EventSummary(events.roles[name], counts[name], str(predicates[name])) for name in names
        }

    def _add_items(
        self, program: ProgramBuilder, domain: str, tables: list[Table], unfiltered_ids: set[str], ratings: Ratings
    ) -> None:
        """Add the descriptions in `tables`, except for excluded items and the `unfiltered_ids` that `ratings` lost."""
        options, kept_ids = self.options, set(_list_ids([ratings], "item"))
        descriptions = read_descriptions(tables, "item", unfiltered_ids, options, domain)
        selected_ids = kept_ids if options.rated_items_only else {*descriptions.ids} - (unfiltered_ids - kept_ids)
        selected_ids = set(filterfalse(build_exclusion_test(options), selected_ids))
        self._add_descriptions(program, domain, descriptions.select_ids(selected_ids))
        if missing_count := len(kept_ids.difference(descriptions.ids)):
            self.summary.notes.append(f"{domain}: the items table lacks {format_count(missing_count, 'rated item')}")

    def _resolve_scales(self, names: list[str]) -> dict[str, Any]:
        """Return the `scale` option of each domain in `names` or named by the option; `None` where it is unset."""
        requested = self.options.scale if isinstance(self.options.scale, Mapping) else {"": self.options.scale}
        return dict.fromkeys(names, requested.get("")) | {
            to_domain_name(name): scale for name, scale in requested.items() if name
        }

    def _read_tables(self, sources: list[Source], label: str) -> list[Table]:
        """Return the tables of `sources`, record their `column_names`, and remove the matched names from
        `unmatched`.
        """
        tables = read_tables(sources, self.options, label)
        for table in tables:
            columns = ColumnAssigner(table, self.options)
            self.column_names += table.names
            self.unmatched = {name: None for name in self.unmatched if not columns.match_names([name])}
        return tables

    def _read_ratings(self, name: str, sources: list[Source], scale: object) -> Ratings:
        """Return the ratings of the domain `name` and add their notes to the summary; raise `InputError` if empty."""
        tables = self._read_tables(sources, f"{name} ratings")
        ratings = parse_ratings(tables, scale, self.options, domain=name)
        if not len(ratings):
            causes = [f"{format_count(count, 'row')} {reason}" for reason, count in ratings.skipped_counts.items()]
            causes += ["events that are not positive or were cancelled"] if ratings.events else []
            detail = f", only {'; '.join(causes)}" if causes else ""
            raise InputError(f"the table holds no ratings{detail}", tables[0].source)
        if self.options.exclude_items and "of excluded items" not in ratings.skipped_counts:
            self.summary.notes.append(f"{name}: --exclude-items matches no item; ids are compared as text")
        self.summary.notes += ratings.notes
        del tables
        pa.default_memory_pool().release_unused()
        return ratings

    def _apply_filters(self, domains: dict[str, Ratings]) -> dict[str, rating_filters.Mask]:
        """Filter `domains` in place. Return for each domain a mask of the latest row of each user and item."""
        latest = {name: rating_filters.find_latest_rows(ratings) for name, ratings in domains.items()}
        if rating_filters.format_count_filters(self.options):
            for name, rows in rating_filters.apply_count_filters(domains, latest, self.options).items():
                if not rows.any():
                    raise InputError(
                        f"no rating of {name} passes the filters; relax --top-users, --min-user-ratings,"
                        f" --min-item-ratings or --shared-users-only"
                    )
                self.summary.notes.append(
                    f"{name}: the filters kept {int(rows.sum()):,} of {format_count(len(rows), 'row')}"
                )
                ratings, row_count = domains[name].take(rows), _count_kept_rows(domains[name])
                if ratings.events is not None:
                    ratings.events = rating_filters.filter_events(ratings.events, ratings, self.options)
                ratings.skipped_counts += Counter(
                    {"removed by the count filters": row_count - _count_kept_rows(ratings)}
                )
                domains[name], latest[name] = ratings, latest[name][rows]
        return latest

    def _normalize_contexts(self, ratings: Ratings) -> None:
        """Normalize the values of each context column of `ratings` in place, and add the notes to the summary."""
        for name, cells in ratings.contexts.items():
            # A request states its context in the table's own words, which a range would not match.
            rows, values, notes, _ = value_normalization.normalize_column(cells, name, None, bins=0)
            codes = np.full(len(cells), len(values.values), np.int32)
            codes[rows] = values.codes
            ratings.contexts[name] = EncodedColumn([*values.values, ""], codes)
            self.summary.notes += [f"context {name}: {note}" for note in notes]

    def _add_descriptions(self, program: ProgramBuilder, entity_type: str, descriptions: EntityDescriptions) -> None:
        """Add the facts of `descriptions` to `program`, and note each predicate that is not named after its column."""
        self.summary.notes += descriptions.notes
        for column, predicate in program.add_descriptions(entity_type, descriptions).items():
            if predicate.name.lower() != (entity_type + to_camel_case(column)).lower():
                self.summary.notes.append(f"{entity_type} {column}: its facts are called {predicate}")

    def _fill_summary(
        self, program: ProgramBuilder, domains: dict[str, Ratings], latest: dict[str, rating_filters.Mask]
    ) -> None:
        """Store the counts of `domains` in the summary, and warn of a domain without likes or of no shared users.

        `latest` marks the last row of each user and item.
        """
        summary, threshold = self.summary, self.options.threshold
        active = {name: ratings.users.count_values() > 0 for name, ratings in domains.items()}
        for name, ratings in domains.items():
            pairs = int(latest[name].sum())
            probabilities = ratings.probabilities
            if self.options.repeats:
                probabilities = rating_filters.find_highest_ratings(ratings, latest[name])[0]
            likes = int((latest[name] & (probabilities >= threshold - 1e-9)).sum())
            summary.rows[name] = RowCounts(
                ratings.row_count, ratings.added_row_count, _count_kept_rows(ratings), dict(ratings.skipped_counts)
            )
            files = (f"{name}_{part}.pl" for part in ("ratings", "times", "contexts", "items"))
            summary.domains[name] = DomainSummary(
                int(active[name].sum()),
                int(np.count_nonzero(ratings.items.count_values())),
                pairs,
                likes,
                len(ratings) - pairs,
                ratings.scale.description.replace(
                    "every row", "every row" if ratings.events is None else "every positive event"
                ),
                tuple(str(predicate) for file in files for predicate in program.files.get(file, ())),
            )
            if not likes:
                emit_warning(
                    f"no rating of {name} is a like ({ratings.scale.description}); check --scale or lower --threshold"
                )
            if not self.options.repeats and len(ratings) - pairs >= _REPEAT_NOTE_FRACTION * len(ratings):
                summary.notes.append(
                    f"{name}: {1 - pairs / len(ratings):.0%} of the rows repeat a user and item, and the latest was"
                    " kept; if they are purchases or plays, --repeats keeps them all"
                )
        summary.users = int(np.any(list(active.values()), axis=0).sum())
        for group in (*combinations(domains, 2), *([tuple(domains)] if len(domains) > 2 else [])):
            summary.shared_users[group] = int(np.all([active[name] for name in group], axis=0).sum())
        if summary.shared_users and not any(summary.shared_users.values()):
            emit_warning("no user has ratings in two domains, so no rule can join them; are the user ids spelt alike?")
        summary.user_predicates = tuple(map(str, program.files.get("users.pl", ())))
