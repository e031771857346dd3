"""Redacting results for end users: no other user's id, and no count of fewer than five users."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from logicrec.editing.rule_listing import list_rules
from logicrec.explain.display_names import MIN_DISPLAYED_COUNT, DisplayNames, create_masker
from logicrec.explain.rule_format import Row, RuleFormatter, SupportingFacts, format_distinct_facts
from logicrec.logic.constants import decode_constant, decode_number
from logicrec.logic.formula import parse_formula
from logicrec.logic.parsing import parse_rules
from logicrec.logic.terms import Compound, Literal, Rule, Term
from logicrec.recommend.audience import Audience
from logicrec.recommend.recommender import Recommender
from logicrec.recommend.results import Explanation, Reason, Recommendation, Recommendations, Veto

Json = dict[str, Any]


class Redactor:
    """Converts the results of `recommender` to JSON that is safe to show to the requesting user.

    Sentences need no change. Facts lose the numeric arguments of derived relations, because most of those count users.
    """

    def __init__(self, recommender: Recommender) -> None:
        self.recommender, self.names = recommender, DisplayNames(recommender.registry)
        self._get_row_masker = lru_cache(4096)(self._build_row_masker)

    def redact_recommendations(self, recommendations: Recommendations, with_ratings: bool = False) -> Json:
        """Return `recommendations` as redacted JSON; if `with_ratings`, with the ratings that each reason read."""
        items = [self._redact_item(item, recommendations.domain, with_ratings) for item in recommendations.items]
        return {**replace(recommendations, items=[]).to_json(), "items": items}

    def redact_audience(self, audience: Audience) -> Json:
        """Return `audience` as JSON in which each user's reasons are redacted as in that user's own list."""
        users = []
        for member in audience:
            item = self._redact_item(member.item, audience.domain, False)
            without_reasons = replace(member, item=replace(member.item, reasons=(), vetoes=()))
            users.append(without_reasons.to_json() | {name: item[name] for name in ("reasons", "vetoes")})
        return replace(audience, users=[]).to_json() | {"users": users}

    def redact_explanation(self, explanation: Explanation) -> Json:
        """Return `explanation` as redacted JSON, in which each reason lists the ratings that it read."""
        without_reasons = replace(explanation, item=replace(explanation.item, reasons=(), vetoes=()))
        result = {
            **without_reasons.to_json(),
            **self._redact_item(explanation.item, explanation.domain, True),
            "verdict": explanation.verdict,
        }
        if explanation.switched_off:
            for entry, (_, reason) in zip(result["switched_off"], explanation.switched_off, strict=True):
                entry["rule"] = self._redact_reason(reason, explanation.domain, False)["rule"]
        return result

    def _redact_item(self, item: Recommendation, domain: str, with_ratings: bool) -> Json:
        """Return `item` as JSON, with `_redact_reason` applied to its reasons and vetoes."""
        return {
            "item_id": item.item_id,
            "title": item.title,
            "probability": item.probability,
            "reasons": [self._redact_reason(reason, domain, with_ratings) for reason in item.reasons],
            "vetoes": [self._redact_reason(veto, domain, with_ratings) for veto in item.vetoes],
            "unexpected": item.unexpected,
            **item.format_boosts(),
        }

    def _redact_reason(self, reason: Reason | Veto, domain: str, with_ratings: bool) -> Json:
        """Return a reason or a veto as redacted JSON."""
        supporting_facts, rule, instances = reason.facts, reason.rule, reason.instances
        if not isinstance(supporting_facts, SupportingFacts):
            # Facts without groundings cannot be masked, so they are dropped unless they are the user's history terms.
            is_influence = isinstance(reason, Reason) and reason.kind == "influence"
            rule, facts = (rule, list(supporting_facts)) if is_influence else ("", [])
        elif len(spans := supporting_facts.spans) == 1 and self._get_row_masker(spans[0][0].formatter) is None:
            groundings, start, stop = spans[0]
            facts = format_distinct_facts([(groundings.formatter.brief_template, groundings.brief_rows[start:stop])])
        else:
            rule, facts, instances = self._mask_facts(supporting_facts)
        result: Json = {"rule": rule, "facts": facts, "text": reason.text, "instances": instances}
        if isinstance(reason, Reason):
            result["share"], result["kind"] = reason.share, reason.kind
            result |= reason.format_factors()
        else:
            result["factor"], result["kind"] = reason.factor, reason.kind
        if with_ratings:
            result["ratings"] = self._list_ratings(reason, facts, domain)
        return result

    def _mask_facts(self, supporting_facts: SupportingFacts) -> tuple[str, list[str], int]:
        """Return the ground rule, the facts and the instance count, with other users masked.

        Groundings that differ only in other users are merged, because their number would count those users.
        """
        rows: dict[RuleFormatter, dict[Row, None]] = {}
        for groundings, start, stop in supporting_facts.spans:
            formatter, column_count = groundings.formatter, max(groundings.formatter.types) + 1
            mask = self._get_row_masker(formatter) or tuple
            rows.setdefault(formatter, {}).update(
                (mask(row)[:column_count], None) for row in groundings.brief_rows[start:stop]
            )
        first_formatter = supporting_facts.spans[0][0].formatter
        facts = format_distinct_facts(
            (formatter.brief_template, list(distinct_rows)) for formatter, distinct_rows in rows.items()
        )
        return (
            first_formatter.format_instance(next(iter(rows[first_formatter])), supporting_facts.probability),
            facts,
            sum(map(len, rows.values())),
        )

    def _build_row_masker(self, formatter: RuleFormatter) -> Callable[[Row], Row] | None:
        """Return a function that masks other users and small counts in a row, or `None` if no column needs masking."""
        maskers = {
            index: masker for index in formatter.types if (masker := create_masker(formatter, self.names, index))
        }

        def mask_row(row: Row) -> Row:
            replacements = {index: text.replace(" ", "_") for index, masker in maskers.items() if (text := masker(row))}
            return tuple(replacements.get(index, value) for index, value in enumerate(row))

        return mask_row if maskers else None

    def _list_ratings(self, reason: Reason | Veto, facts: list[str], target: str) -> list[Json]:
        """Return the user's ratings that `reason` read, each with its share of the reason, largest first."""
        if isinstance(reason.facts, SupportingFacts):
            shares = sorted(reason.facts.compute_rating_shares().items(), key=lambda pair: -pair[1])
            ratings = [(domain, decode_constant(symbol), part) for (domain, symbol), part in shares]
        else:
            ratings = [
                (term.domain or target, term.item, 1.0) for fact in facts for term in parse_formula(fact).terms()
            ]
        return [{"domain": domain, "item_id": item, "part": part} for domain, item, part in ratings]

    def redact_rules(self) -> list[Json]:
        """Return the model's rules as JSON, without user constants or statistics of fewer than five examples."""
        scorer, entries = self.recommender.model.rule_scorer, []
        if scorer is None:
            return []
        for listing in list_rules(scorer):
            full_rule, outline = (parse_rules(text)[0] for text in (listing.rule, listing.outline))
            is_rare = listing.support is not None and listing.support < MIN_DISPLAYED_COUNT
            withheld_statistics = dict.fromkeys(("support", "probability", "lift") if is_rare else ())
            entries.append(
                {
                    **listing.to_json(),
                    **withheld_statistics,
                    "rule": self._anonymize_rule(full_rule, full_rule),
                    "outline": self._anonymize_rule(outline, full_rule),
                    "definitions": {
                        literal.name: definition.description
                        for literal in full_rule.body
                        if (definition := self.recommender.registry.definitions.get(literal.predicate))
                    },
                }
            )
        return entries

    def _anonymize_rule(self, rule: Rule, full_rule: Rule) -> str:
        """Return the text of `rule` (`full_rule` or its outline), with `someone` for each user constant."""
        formatter, user_type = RuleFormatter(full_rule, self.recommender.registry), self.recommender.catalog.user_type
        types_by_term = {formatter.terms[index]: types for index, types in formatter.types.items()}

        def anonymize_term(term: Term, is_compared: bool) -> Term:
            if isinstance(term, Compound):
                return Compound(term.functor, tuple(anonymize_term(arg, is_compared) for arg in term.args))
            if not isinstance(term, str) or (
                not is_compared and term not in types_by_term and decode_number(term) is not None
            ):
                return term
            types = types_by_term.get(term)
            return "someone" if (user_type in types if types else self.names.is_user(term)) else term

        def anonymize_literal(body_literal: Literal) -> Literal:
            is_compared = body_literal.name in ("=", "\\=", "==", "\\==")
            return replace(body_literal, args=tuple(anonymize_term(arg, is_compared) for arg in body_literal.args))

        return str(replace(rule, head=anonymize_literal(rule.head), body=tuple(map(anonymize_literal, rule.body))))
