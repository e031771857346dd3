"""The split `forward` and its baselines, against a direct computation with pandas."""

import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.evaluation.confidence_intervals import estimate_mean, pool_folds
from logicrec.evaluation.protocols.top_n import rank_items
from logicrec.model.rule_scorer import build_rule_catalog
from logicrec.model.scorer import Scorer

DAY, START = 86_400, 1_600_000_000
HORIZON = 7 * DAY
BASELINES_ONLY = {"models": (), "tune": False, "horizon": 7}


def generate_orders(user_count=150, order_count=900, day_count=70):
    """Return baskets of three of 40 items, whose popularity drifts. Order lines have the same time."""
    rng = np.random.default_rng(0)
    times = np.sort(START + rng.choice(day_count * DAY, order_count, replace=False))
    rows = [
        (f"u{user}", f"i{(item + (time - START) // (5 * DAY)) % 40}", time, f"o{order}")
        for order, (time, user) in enumerate(zip(times, rng.integers(user_count, size=order_count), strict=True))
        for item in rng.choice(20, 3, replace=False, p=np.arange(1, 21) / 210)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "order_id"])


ORDERS = generate_orders()
CUTOFFS = [ORDERS.timestamp.max() + 1 - count * HORIZON for count in (3, 2, 1)]


def compute_expected_ndcg(cutoff, repeats, half_life, is_personal):
    past, window = ORDERS[ORDERS.timestamp < cutoff], ORDERS[ORDERS.timestamp.between(cutoff, cutoff + HORIZON - 1)]
    counted = past if repeats else past.drop_duplicates(["user_id", "item_id"], keep="last")

    def count_decayed(rows, half_life):
        return (0.5 ** ((cutoff - rows.timestamp) / HORIZON / half_life)).groupby(rows.item_id).sum()

    trend, gains, values = count_decayed(counted, 2 if is_personal else half_life), 1 / np.log2(np.arange(2, 12)), []
    for user, rows in window[window.item_id.isin(past.item_id)].groupby("user_id"):
        history = past[past.user_id == user]
        likes = set(rows.item_id) - (set() if repeats else set(history.item_id))
        if likes and len(history):
            scores = count_decayed(history, half_life).add(1e-9 * trend, fill_value=0) if is_personal else trend
            top = (scores if repeats else scores.drop(history.item_id)).nlargest(10).index
            values.append(gains[: len(top)] @ top.isin(likes) / gains[: len(likes)].sum())
    return np.mean(values)


@pytest.mark.parametrize("repeats", [True, False])
def test_baselines_match_a_direct_computation_in_each_fold(repeats):
    """Without repeats, a pair that is bought again after a cutoff must stay in that fold's training data."""
    result = lr.evaluate(lr.KnowledgeBase.from_frames({"shop": ORDERS}, repeats=repeats), **BASELINES_ONLY)["shop"]
    assert ("buy-again" in result.models) == repeats
    for name, half_life in {"trending": 0.5, **({"buy-again": 4} if repeats else {})}.items():
        expected = [compute_expected_ndcg(cutoff, repeats, half_life, name == "buy-again") for cutoff in CUTOFFS]
        assert result[name].fold_ndcg == pytest.approx(expected)
        assert result[name].metrics["ndcg@10"].value == pytest.approx(np.mean(expected))
    assert result["trending"].metrics["ndcg@10"].value > result["popularity"].metrics["ndcg@10"].value


class UniformScorer(Scorer):
    """Gives each item the same probability, and records the facts that it was built from."""

    probability = 0.05

    def __init__(self, kb, _target, received_facts):
        self.catalog, self.targets = build_rule_catalog(kb, kb.settings.targets), ("shop",)
        received_facts.append((self.catalog.domains["shop"], kb.settings.options))

    def probabilities(self, queries, domain):
        return np.full((len(queries), len(domain.items)), self.probability)

    def explain(self, query, domain, items):
        return [((), ())] * len(items)


def evaluate_uniform_scorer(table, **options):
    received_facts, kb = [], lr.KnowledgeBase.from_frames({"shop": table}, repeats=True)
    custom = {"uniform": lambda kb, target: UniformScorer(kb, target, received_facts)}
    evaluation = lr.evaluate(kb, custom=custom, models=(), baselines=(), reasons=0, **options)
    return evaluation, received_facts


def test_models_receive_no_event_after_the_cutoff_and_the_horizon_of_the_test():
    views = ORDERS.assign(event="view", user_id=ORDERS.user_id[::-1].to_numpy(), order_id="")
    evaluation, received_facts = evaluate_uniform_scorer(pd.concat([ORDERS.assign(event="purchase"), views]), horizon=7)
    for (domain, options), cutoff in zip(received_facts, CUTOFFS, strict=True):
        expected_count = (ORDERS.timestamp < cutoff).sum()
        assert [len(log.histories.items) for log in domain.events.values()] == [expected_count] * 2
        assert len(domain.histories.items) == expected_count
        assert (options["as_of"], options["horizon"]) == ("now", "7")
    assert "NDCG@10 by cutoff" in str(evaluation) and len(evaluation.to_json()["domains"]["shop"]["folds"]) == 3


@pytest.mark.parametrize(("max_users", "tolerance"), [(None, 1e-9), (30, 0.1)])
def test_calibration_counts_the_users_who_do_not_return(max_users, tolerance):
    result = evaluate_uniform_scorer(ORDERS, horizon=7, n=40, max_users=max_users)[0]["shop"]
    hit_count = cell_count = 0
    for cutoff in CUTOFFS:
        past, window = ORDERS[ORDERS.timestamp < cutoff], ORDERS[ORDERS.timestamp.between(cutoff, cutoff + HORIZON - 1)]
        window = window[window.user_id.isin(past.user_id) & window.item_id.isin(past.item_id)]
        hit_count += len(window.drop_duplicates(["user_id", "item_id"]))
        cell_count += past.user_id.nunique() * past.item_id.nunique()
    expected = hit_count / cell_count / UniformScorer.probability
    assert result["uniform"].calibration.ratio.value == pytest.approx(expected, rel=tolerance)


def test_a_short_log_holds_out_whole_baskets_unless_the_last_event_is_requested():
    orders = generate_orders(user_count=40, order_count=200, day_count=3)
    evaluation, [(domain, options)] = evaluate_uniform_scorer(orders)
    assert "not forward in time" in str(evaluation) and options["as_of"] == "last_event"
    assert not (domain.histories.lengths % 3).any() and len(domain.histories.items) < len(orders)
    _, [(domain, _)] = evaluate_uniform_scorer(orders, as_of="last-event")
    assert (domain.histories.lengths % 3 == 2).all()


def test_disliked_items_are_hidden_as_in_a_recommendation():
    dislikes = pd.DataFrame({"user_id": "u1", "item_id": ["x", "y"], "timestamp": START, "event": "dislike"})
    kb = lr.KnowledgeBase.from_frames({"shop": pd.concat([ORDERS.head(30).assign(event="purchase"), dislikes])})
    scorer = UniformScorer(kb, None, [])
    domain, queries = (
        scorer.catalog.domains["shop"],
        scorer.catalog.build_queries([scorer.catalog.users.find_index("u1")]),
    )
    [items] = rank_items(scorer, queries, domain, 50, np.ones(len(domain.items), bool), np.random.default_rng(0)).items
    assert set(domain.items.texts) - set(domain.items.texts[items[items >= 0]]) == {
        "x",
        "y",
        *ORDERS.head(30).query("user_id == 'u1'").item_id,
    }


def test_a_user_in_several_folds_is_one_sampling_unit():
    users, values = np.arange(50), np.random.default_rng(0).random(50)
    assert pool_folds([(users, values)] * 3) == pytest.approx(values)
    disjoint = estimate_mean(pool_folds([(users + 50 * fold, values) for fold in range(4)]))
    assert disjoint.value == pytest.approx(values.mean())
    assert disjoint.margin == pytest.approx(estimate_mean(values).margin / 2, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 1000}, "cannot be tested forward"),
        ({"horizon": float("nan")}, "positive number of days"),
        ({"folds": 0}, "folds must be"),
        ({"folds": 2, "split": "last"}, "requires the split forward"),
        ({"as_of": "today"}, "unknown as_of"),
        ({"as_of": "now", "protocol": "paper"}, "cannot be combined"),
        ({"baselines": "buy-again"}, "needs repeated events"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(lr.InputError, match=message):
        lr.evaluate(lr.KnowledgeBase.from_frames({"shop": ORDERS}), **options)
