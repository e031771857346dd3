"""Learning for now, on a generated shop in which items go in and out of fashion and customers have habits."""

import math

import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.learning.ranking.forward import cutoffs, fitting
from tests.oracles import run_stock_problog

DAY, START, DAY_COUNT = 86_400, 1_600_000_000, 84


def generate_events():
    """Return 12 weeks and one more. Each week has other fashionable items, and a view often precedes a purchase."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        staples, viewed, rate = rng.choice(40, 2, replace=False), None, rng.choice([0.03, 0.1, 0.25])
        for day in np.flatnonzero(rng.random(DAY_COUNT + 7) < rate * (np.arange(DAY_COUNT + 7) >= user % 100 - 20)):
            basket = {*staples[rng.random(2) < 0.5], 40 + day // 7 + rng.integers(4)}
            basket |= {viewed} if viewed is not None and rng.random() < 0.5 else set()
            viewed, time = 80 + rng.integers(40), START + day * DAY + user
            rows += [(f"u{user}", f"i{item}", "purchase", time) for item in basket]
            rows.append((f"u{user}", f"i{viewed}", "view", time + 1))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "event", "timestamp"])


EVENTS = generate_events()
PAST, FUTURE = (EVENTS[(EVENTS.timestamp >= START + DAY_COUNT * DAY) == is_future] for is_future in (False, True))


def learn_shop(events, **options):
    return lr.learn(lr.KnowledgeBase.from_frames({"shop": events}, repeats=True), **{"horizon": 7, **options})


@pytest.fixture(scope="module")
def model():
    return learn_shop(PAST)


def test_habits_and_views_are_learned_and_scored_beside_the_baselines(model):
    assert "7 days after now" in model.text
    summary = next(line for line in model.text.splitlines() if line.startswith("% Users with"))
    rules, trending, buy_again = (float(word.strip(",")) for word in summary.split() if word.startswith("0."))
    assert rules > max(trending, buy_again) + 0.03
    history = PAST[PAST.user_id == "u7"]
    explained = model.explain("u7", history[history.event == "view"].item_id.iloc[-1])
    assert explained.reasons[0].text == "You viewed this before."


def test_probabilities_hold_in_the_next_horizon(model):
    lists = model.recommend_all(6, explain=False).merge(
        FUTURE[FUTURE.event == "purchase"].drop_duplicates(["user_id", "item_id"]), how="left"
    )
    bands = lists.assign(hit=lists.event.notna()).groupby(pd.qcut(lists.probability, 2))[["probability", "hit"]].mean()
    assert bands.probability.tolist() == pytest.approx(bands.hit.tolist(), rel=0.2)


def test_an_anonymous_visitor_gets_what_is_popular_now(model):
    first = model.recommend(history=[])[0]
    assert 40 + DAY_COUNT // 7 - 1 <= int(first.item_id[1:]) < 80
    recent = PAST[(PAST.item_id == first.item_id) & (PAST.timestamp >= PAST.timestamp.max() - 7 * DAY)]
    assert first.reasons[0].text == f"{recent.user_id.nunique()} people liked this recently."


@pytest.mark.parametrize(
    "options", [{"user": "u7"}, {"user": None, "history": ["i1", "i2"]}, {"user": None, "history": []}]
)
def test_exports_equal_stock_problog_and_factors_multiply_to_the_hazard(model, options):
    for item in model.recommend(n=3, **options):
        program = model.export(item=item.item_id, **options)
        assert "shopPrior(" in program
        assert list(run_stock_problog(program).values()) == pytest.approx([item.probability], rel=1e-6)
        for reason in item.reasons:
            hazard = reason.base_hazard * math.prod(factor.multiplier for factor in reason.factors)
            assert hazard == pytest.approx(-math.log1p(-reason.facts.probability), rel=1e-6)
            assert reason.source in model.text


@pytest.mark.parametrize("extra_goal", ["", "ratedShop(U,_), "])
def test_an_edited_factor_keeps_problog_semantics(model, tmp_path, extra_goal):
    # With the extra goal, the clause has many proofs of one answer, so it must not be unfolded.
    model.save(tmp_path / "model")
    lines = [line for line in model.text.splitlines() if not line.startswith("shopActivity(")]
    lines.append(f"shopActivity(U,W) :- {extra_goal}shopHistory(U,N), W is 0.5*N**0.1.")
    (tmp_path / "model" / "rules.pl").write_text("\n".join(lines))
    edited = lr.load(tmp_path / "model")
    (item,) = edited.recommend("u7", n=1)
    assert item.probability != model.explain("u7", item.item_id).probability
    assert list(run_stock_problog(edited.export("u7", item.item_id)).values()) == pytest.approx(
        [item.probability], 1e-6
    )


def test_shuffled_rows_give_the_same_rules_and_lists(model):
    shuffled = learn_shop(PAST.sample(frac=1, random_state=0))
    assert shuffled.text == model.text
    assert shuffled.recommend_all().equals(model.recommend_all())


def test_no_example_reads_an_event_after_its_cutoff(monkeypatch):
    cutoff_times = []

    def check_examples(registry, inner, domain, split, rng, build_examples=cutoffs.build_examples):
        examples = build_examples(registry, inner, domain, split, rng)
        queries = examples.select_rows(examples.kinds != cutoffs.ExampleKind.LIVE).queries
        histories = [inner.statistics["shop"].timeline.signals, queries.histories["shop"], *queries.events.values()]
        assert max(np.max(rows.times) for rows in histories) < split.cutoff <= split.labels.times.min()
        cutoff_times.append(split.cutoff)
        return examples

    def interrupt_fitting(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(cutoffs, "build_examples", check_examples)
    monkeypatch.setattr(fitting.SharedFit, "fit_round", interrupt_fitting)
    interrupted = learn_shop(PAST)
    assert np.diff(cutoff_times).tolist() == [-7 * DAY] * 3
    assert interrupted.partial
    assert len(interrupted.recommend("u7")) == 10


def test_an_update_moves_now_and_the_trends(model):
    rows = [(f"u{user}", "new", "purchase", START + (DAY_COUNT + 1) * DAY + user) for user in range(80)]
    updated = model.updated(ratings={"shop": pd.DataFrame(rows, columns=PAST.columns)})
    assert updated.recommend(history=[])[0].item_id == "new"


def test_a_short_log_is_learned_as_of_the_last_event(caplog):
    with caplog.at_level("INFO", "logicrec"):
        short = learn_shop(PAST[PAST.timestamp < START + 2 * DAY - 1000], horizon=None)
    assert "not from cutoffs in time: its log is too short for two cutoffs" in caplog.text
    assert "shopPopularity" in short.text


@pytest.mark.parametrize("options", [{"as_of": "later"}, {"horizon": 0}, {"horizon": math.nan}])
def test_invalid_options_are_errors(options):
    with pytest.raises(lr.InputError, match=next(iter(options))):
        learn_shop(PAST[:50], **options)
