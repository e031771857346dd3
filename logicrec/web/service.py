"""The responses of the HTTP routes, computed from one version of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logicrec.common.errors import InputError, LimitError
from logicrec.data.catalog import Domain
from logicrec.data.predicates import get_title_predicate
from logicrec.data.time_scale import EARLIEST_DATE, find_now
from logicrec.explain.display_names import MIN_DISPLAYED_COUNT
from logicrec.logic.constants import decode_constant
from logicrec.logic.formula import Event, Neg, Pos, Term, linear
from logicrec.logic.settings import POSITIVE
from logicrec.recommend.history_builder import get_event_log
from logicrec.recommend.query_builder import get_user_index
from logicrec.recommend.recommender import Recommender
from logicrec.recommend.redaction import Json, Redactor
from logicrec.recommend.request import OPTIONS
from logicrec.web.goal_sandbox import GoalSandbox
from logicrec.web.schema import (
    AudienceRequest,
    BaseRequest,
    ItemRequest,
    ListRequest,
    Rated,
    RouteRequest,
    SimilarRequest,
)
from logicrec.web.search import NameIndex

_MAX_INLINE_N, _MAX_INLINE_IDS, _MAX_CONTEXT_VALUES = 20, 50, 40
_INLINE_FIELDS = frozenset(
    {"user", "target", "n", "history", "context", "allow", "deny", "explain", "ratings", "fallback"}
)
"""A request that uses any other field may be slow, and so runs in a worker thread."""


@dataclass(frozen=True)
class RequestLimits:
    """The longest list, the largest request in bytes, and the timeout of a goal."""

    n: int = 100
    body_bytes: int = 1 << 20
    goal_seconds: float = 1.0


class Service:
    """Answers requests from `recommender`, with redacted JSON.

    `version` identifies the model's files, and `write_time` is their modification time in seconds since 1970.
    """

    def __init__(self, recommender: Recommender, version: str, limits: RequestLimits, write_time: float = 0) -> None:
        self.write_time = write_time
        self.recommender, self.catalog, self.version, self.limits = recommender, recommender.catalog, version, limits
        self._redactor, self._sandbox = Redactor(recommender), GoalSandbox(recommender.registry, limits.goal_seconds)
        self._has_only_paths = False

    def warm_up(self) -> None:
        """Build all lazily computed state, so that no request waits for it and a broken model fails here."""
        scorer, recommender = self.recommender.model.rule_scorer, self.recommender
        lengths = [domain.histories.lengths for domain in self.catalog.domains.values()]
        users = {
            int(np.argmax(domain_lengths * (domain_lengths <= 100)))
            for domain_lengths in lengths
            if len(domain_lengths)
        }
        sample_requests: list[Json] = [
            {"history": []},
            *({"user": self.catalog.users.get_text(user)} for user in users),
        ]
        for domain in recommender.get_domains():
            for sample_request in sample_requests:
                self.recommend(
                    ListRequest.model_validate({**sample_request, "target": domain.name, "n": min(10, self.limits.n)})
                )
        if scorer and not scorer.registry.networks:
            self._has_only_paths = all(
                not scorer.get_evaluator(domain).plan_evaluation(query).general
                for domain in recommender.get_domains()
                for query in [replace(self.catalog.build_queries(np.zeros(0)), stored=False)]
            )
            for name in recommender.targets:
                _ = scorer.registry.item_features[name].attributes
        _ = self.rules, self.description, self.newest_event_time, self._item_name_indexes, self._user_name_index

    def can_answer_inline(self, request: RouteRequest) -> bool:
        """Return whether `request` takes so little time that a worker thread would cost more than it saves."""
        if not self._has_only_paths or not isinstance(request, ListRequest) or request.n > _MAX_INLINE_N:
            return False
        id_count = sum(len(ids or ()) for ids in (request.history, request.allow, request.deny))
        other_fields = request.model_fields_set - _INLINE_FIELDS
        return id_count <= _MAX_INLINE_IDS and not any(getattr(request, name) for name in other_fields)

    def recommend(self, request: ListRequest) -> Json:
        """Return the JSON response of `/recommend`, or raise `InputError` if `request` cannot be answered."""
        domain = self.recommender.get_domain(request.target)
        options = self._convert_options(request, domain)
        options["where"] = self._sandbox.compile_goal(request.where, domain) if request.where else None
        recommendations = self.recommender.recommend(**options)
        response = self._redactor.redact_recommendations(recommendations, request.ratings)
        return {**response, "mean_probability": float(recommendations.mean_probability)} if request.mean else response

    def recommend_similar(self, request: SimilarRequest) -> Json:
        """Return the JSON response of `/similar`, or raise `InputError` if `request` cannot be answered."""
        self._check_length(request.n)
        domain = self.recommender.locate_item(request.item, request.target)[0]
        where = self._sandbox.compile_goal(request.where, domain) if request.where else None
        options: dict[str, Any] = vars(request) | {"where": where}
        return self._redactor.redact_recommendations(self.recommender.recommend_similar(**options))

    def recommend_users(self, request: AudienceRequest) -> Json:
        """Return the JSON response of `/audience`, or raise `InputError` if `request` cannot be answered."""
        self._check_length(request.n)
        return self._redactor.redact_audience(self.recommender.recommend_users(**vars(request)))

    def explain(self, request: ItemRequest) -> Json:
        """Return the JSON response of `/explain`, or raise `InputError` if `request` cannot be answered."""
        domains = self.recommender.get_domains(request.target)
        domain = next((domain for domain in domains if domain.items.find_index(request.item) >= 0), domains[0])
        return self._redactor.redact_explanation(
            self.recommender.explain(item=request.item, **self._convert_options(request, domain))
        )

    def _check_length(self, n: int) -> None:
        """Raise `LimitError` if the list length `n` exceeds the server's limit."""
        if n > self.limits.n:
            raise LimitError(f"n={n} is too large; this server's limit is {self.limits.n}")

    def _convert_options(self, request: BaseRequest, target: Domain) -> dict[str, Any]:
        """Return the keywords of `Recommender` for `request`, with `history`, `without` and `adding` converted."""
        self._check_length(request.n)
        options = {name: value for name, value in vars(request).items() if name in OPTIONS}
        if request.without or request.adding:
            if request.user is None or request.history is not None or request.query is not None:
                raise InputError(
                    "`without` and `adding` require `user`, and cannot be combined with `history` or `query`"
                )
            terms = self._edit_history_terms(request.user, request.without, request.adding, target)
            return {**options, "query": linear(terms)} if terms else {**options, "history": []}
        return (
            options
            if request.history is None
            else {**options, "history": self._convert_history(request.history, target)}
        )

    def _build_term(self, entry: Rated, target: Domain) -> Term:
        """Return `entry` as a term of a formula. Its default domain is the first with that id, `target` first."""
        candidates = [
            candidate
            for candidate in (target, *self.catalog.domains.values())
            if candidate.items.find_index(entry.item_id) >= 0
        ]
        domain = self.catalog.get_domain(entry.domain) if entry.domain else candidates[0] if candidates else target
        if entry.event is not None:
            return Event(entry.item_id, get_event_log(domain, entry.event).name, domain.name)
        return (Pos if entry.liked else Neg)(entry.item_id, domain.name)

    def _edit_history_terms(
        self, user: str, without: Sequence[Rated], adding: Sequence[Rated], target: Domain
    ) -> list[Term]:
        """Return the ratings of `user` as formula terms, less `without` and followed by `adding`.

        In a formula, a term that matches one of the user's ratings keeps its value and its time.
        """
        if any(entry.rating is not None or entry.time is not None for entry in adding):
            raise InputError("entries of `adding` cannot have `rating` or `time`; use `history` for these")
        added, formula = (
            [self._build_term(entry, target) for entry in adding],
            self.recommender.formula(user, target.name),
        )
        removed = {
            (term.domain, term.item, term.event if isinstance(term, Event) else None)
            for term in (self._build_term(entry, target) for entry in without)
        }
        return [
            term
            for term in (formula.iterate_terms() if formula else ())
            if removed.isdisjoint(
                (term.domain or target.name, term.item, event) for event in (None, self._get_event_name(term, target))
            )
        ] + added

    def _get_event_name(self, term: Term, target: Domain) -> str | None:
        """Return the event type of `term`. That of a rating is its domain's only positive type, or else None."""
        if isinstance(term, Event):
            return term.event
        roles = self.catalog.domains[term.domain or target.name].event_roles
        names = [name for name, role in roles.items() if role == POSITIVE]
        return names[0] if len(names) == 1 else None

    def _convert_history(self, history: Sequence[Rated], target: Domain) -> dict[str, list[object]]:
        """Return `history` grouped by domain, in the form that `Recommender.recommend` takes."""
        by_domain: dict[str, list[object]] = {}
        for entry in history:
            term = self._build_term(entry, target)
            if entry.rating is None and not entry.liked and entry.time is not None:
                raise InputError(
                    f"the `history` entry {entry.item_id!r} has liked=false and a `time`, so it needs a `rating`"
                )
            value = term.event if isinstance(term, Event) else entry.rating
            converted = (entry.item_id, value, entry.time) if entry.liked or value is not None else term
            by_domain.setdefault(term.domain or target.name, []).append(converted)
        return by_domain

    @cached_property
    def newest_event_time(self) -> float | None:
        """The time of the newest rating or event, ignoring stray dates. None if none has a date."""
        times = np.concatenate(
            [
                histories.times
                for domain in self.catalog.domains.values()
                for histories in (domain.histories, *(log.histories for log in domain.events.values()))
            ]
        )
        return find_now(dates) if len(dates := times[times > EARLIEST_DATE]) else None

    @cached_property
    def rules(self) -> list[Json]:
        """The model's rules as redacted JSON."""
        return self._redactor.redact_rules()

    @cached_property
    def description(self) -> Json:
        """The JSON response of `/model`: the version, the domains and the context values."""
        domains = [
            {
                "name": name,
                "target": str(domain.predicate) if name in self.recommender.targets else None,
                "items": len(domain.items),
                "attributes": [attribute.predicate.name for attribute in domain.attributes],
                "example_goal": self._build_example_goal(domain),
                **({"events": domain.event_roles} if domain.events else {}),
            }
            for name, domain in self.catalog.domains.items()
        ]
        return {
            "version": self.version,
            "kind": self.recommender.scorer.kind,
            "partial": self.recommender.partial,
            "max_n": self.limits.n,
            "domains": domains,
            "context": self._list_context_values(),
        }

    def _build_example_goal(self, domain: Domain) -> str | None:
        """Return a goal on the most frequent value of the attribute with the fewest values, usually a genre."""
        value_counts = [
            (candidate, *np.unique(candidate.values, return_counts=True))
            for candidate in domain.attributes
            if len(candidate.values)
        ]
        if not value_counts:
            return None
        attribute, values, counts = min(value_counts, key=lambda entry: len(entry[1]))
        args = ("I", self.catalog.symbols[values[counts.argmax()]])
        return f"{attribute.predicate.name}({','.join(args[:: -1 if attribute.entity_position else 1])})"

    def _list_context_values(self) -> dict[str, list[str]]:
        """Return the values to suggest for each context name, except rare ones, which could identify users."""
        columns = [
            (attribute.name, attribute.entity_indices, attribute.values)
            for attribute in self.catalog.user_attributes
            if not attribute.entity_position
        ]
        columns += [
            (context.name, context.users, context.values)
            for domain in self.catalog.domains.values()
            for context in domain.contexts
        ]
        values_by_name: dict[str, list[str]] = {}
        for name, users, values in columns:
            codes, counts = np.unique(np.unique(np.stack([values, users]), axis=1)[0], return_counts=True)
            common = self.catalog.symbols.to_texts(codes[counts >= MIN_DISPLAYED_COUNT].astype(np.int32))
            values_by_name[name] = sorted({*values_by_name.get(name, ()), *common})
        return {name: values for name, values in values_by_name.items() if 0 < len(values) <= _MAX_CONTEXT_VALUES}

    @cached_property
    def _item_name_indexes(self) -> dict[str, NameIndex]:
        """A search index of item titles and ids for each domain, with the items' rating counts."""
        return {
            name: NameIndex(
                list(map(domain.get_title, range(len(domain.items)))),
                domain.items.texts.tolist(),
                np.bincount(domain.histories.items, minlength=len(domain.items)),
            )
            for name, domain in self.catalog.domains.items()
        }

    @cached_property
    def _user_names(self) -> list[str]:
        """The display name of each user by index: the title if there is one, and else the id."""
        names, users = self.catalog.users.texts.tolist(), self.catalog.users
        if (titles := self.recommender.kb.relations.get(get_title_predicate(self.catalog.user_type))) is not None:
            user_indices = users.get_indices(self.catalog.symbols.to_codes(titles.columns[0])).tolist()
            for user_index, title in zip(
                user_indices, self.catalog.symbols.to_constants(titles.columns[1]), strict=True
            ):
                if user_index >= 0:
                    names[user_index] = decode_constant(title)
        return list(names)

    @cached_property
    def _user_name_index(self) -> NameIndex:
        """The search index of users. Ties go to users with several ratings in each domain, the best examples."""
        coverage = np.sum([np.minimum(domain.histories.lengths, 4) for domain in self.catalog.domains.values()], axis=0)
        return NameIndex(self._user_names, self.catalog.users.texts.tolist(), coverage)

    def search_items(self, text: str, domain: str | None, limit: int) -> list[Json]:
        """Return up to `limit` items whose title or id matches `text`, from `domain` or from all domains."""
        names = [self.catalog.get_domain(domain).name] if domain else list(self.catalog.domains)
        matches = [
            (cost, rank, name, item_index)
            for name in names
            for rank, (cost, item_index) in enumerate(self._item_name_indexes[name].search(text, limit))
        ]
        return [
            _describe_item(self.catalog.domains[name], item_index) for _, _, name, item_index in sorted(matches)[:limit]
        ]

    def search_users(self, text: str, limit: int) -> list[Json]:
        """Return up to `limit` users whose name or id matches `text`."""
        user_indices = (user_index for _, user_index in self._user_name_index.search(text, limit))
        return [
            {"user_id": self.catalog.users.get_text(user_index), "name": self._user_names[user_index]}
            for user_index in user_indices
        ]

    def get_history(self, user: str) -> Json:
        """Return the ratings and events of `user` as JSON, oldest first for each type, or raise `UnknownIdError`."""
        query = self.catalog.build_queries(np.array([get_user_index(self.catalog, user)]))
        ratings = [
            {**_describe_item(self.catalog.domains[name], item_index), "liked": liked}
            for name, history in query.histories.items()
            for item_index, liked in zip(history.items.tolist(), self.catalog.is_liked(history).tolist(), strict=True)
        ]
        events = [
            {**_describe_item(domain, item_index), "event": log.name, "time": time}
            for domain in self.catalog.domains.values()
            for log in domain.events.values()
            for history in [query.events[log.predicate]]
            for item_index, time in zip(history.items.tolist(), history.times.tolist(), strict=True)
        ]
        return {"user_id": user, "ratings": ratings, **({"events": events} if query.events else {})}


def _describe_item(domain: Domain, item_index: int) -> Json:
    return {"domain": domain.name, "item_id": domain.items.get_text(item_index), "title": domain.get_title(item_index)}
