"""The result types of the ranking learner."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from logicrec.logic.terms import Predicate, Rule
from logicrec.relations.family import RelationDefinition
from logicrec.relations.rule_record import RuleRecord, format_definition_comments


@dataclass(frozen=True)
class Segment:
    """The rules for one group of users: those with ratings in the target domain, or those without."""

    title: str
    rules: Sequence[Rule]
    records: Sequence[RuleRecord]
    example_count: int = 0
    ndcg: float = 0.0
    constant_ndcg: float = 0.0
    """The NDCG of ranking by popularity, the best rule that ignores the user."""
    unfitted_cause: str = ""
    """Why the weights are not fitted, if they are not."""
    summary: str = ""
    """A description of the held-out scores, in place of the one built from the fields above."""

    def format_summary(self) -> str:
        """Return one line with the held-out NDCG and its baseline, or with the cause of unfitted weights."""
        if self.summary:
            return f"{self.title}: {self.summary}"
        if self.unfitted_cause:
            return f"{self.title}: {self.unfitted_cause}, so the weights are not fitted"
        return (
            f"{self.title}: NDCG@10 {self.ndcg:.4f} on the {self.example_count:,} held-out examples "
            f"that set the weights; the best constant rule, popularity, has {self.constant_ndcg:.4f}"
        )


@dataclass(frozen=True)
class RankingTheory:
    """The learned rules of one target, by segment. `partial` is true if learning stopped early."""

    target: Predicate
    segments: Sequence[Segment]
    definitions: Mapping[Predicate, RelationDefinition]
    partial: bool
    note: str = ""
    interrupted: bool = False
    """Whether Ctrl-C, rather than the time limit, stopped learning."""
    factor_clauses: Sequence[Rule] = ()
    """The definitions of the named factors that the rules share."""
    event: str = ""
    """A sentence on the event that the probabilities are of."""
    horizon_days: float | None = None

    @property
    def rules(self) -> list[Rule]:
        """The rules of all segments."""
        return [rule for segment in self.segments for rule in segment.rules]

    @property
    def records(self) -> list[RuleRecord]:
        """The held-out statistics of each of `rules`."""
        return [record for segment in self.segments for record in segment.records]

    def text(self) -> str:
        """Return the rules as a ProbLog program, with their statistics and the relations they read as comments."""
        return "".join(f"{line}\n" for line in self._format_lines())

    def _format_lines(self) -> Iterator[str]:
        yield f"% {self.target}, objective ranking" + (" (partial: stopped early)" if self.partial else "")
        yield from (f"% {line}" for line in (self.event, self.note) if line)
        yield from [f"option(horizon,{self.horizon_days:.10g})."] if self.horizon_days else []
        for segment in self.segments:
            yield f"\n% {segment.format_summary()}"
            for rule, record in zip(segment.rules, segment.records, strict=True):
                yield from (f"% {record}", str(rule))
        yield from ["\n% The factors that the rules share:", *map(str, self.factor_clauses)] * bool(self.factor_clauses)
        yield "\n% What the rules read, besides your facts:"
        yield from format_definition_comments([*self.rules, *self.factor_clauses], self.definitions)
