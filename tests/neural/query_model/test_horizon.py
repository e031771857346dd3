"""The network for now, on a generated shop log with planted trends, repeats and views."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted import DAY, START, generate_shop_log

import logicrec as lr
from logicrec.api.training import build_training_catalog
from logicrec.neural.query_model import training
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.horizon.events import EventEncoder
from logicrec.neural.query_model.horizon.examples import build_examples, mark_supported_links
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.token_index import TokenIndex

LOG = generate_shop_log()
NOW = LOG.timestamp.max()
SETTINGS = {"dimension": 8, "history": 12, "horizon": 7, "batch": 64, "device": "cpu"}


def build_knowledge_base(table):
    return lr.KnowledgeBase.from_frames({"shop": table}, repeats=True)


def build_catalog(table):
    return build_training_catalog(build_knowledge_base(table), None)[0]


@pytest.fixture(scope="module")
def model():
    return lr.train(build_knowledge_base(LOG), epochs=2, **SETTINGS)


def get_probabilities(model, user=None, **request):
    return {item.item_id: item.probability for item in model.recommend(user, n=100, explain=False, **request)}


def test_lists_follow_trend_repeats_time_gaps_and_views(model):
    def get_probability(item, *days_ago):
        return get_probabilities(model, history=[(item, None, NOW - days * DAY) for days in days_ago])[item]

    anonymous = get_probabilities(model, history=[])
    assert anonymous["new9"] > 5 * anonymous["new3"]
    assert get_probability("staple3", 3, 10, 17) > 1.5 * get_probability("staple3", 53, 60, 67)
    assert (
        model.recommend(history=[("staple3", None, NOW - days * DAY) for days in (3, 10, 17)])[0].item_id == "staple3"
    )
    views = LOG[(LOG.event == "view") & (LOG.timestamp > NOW - 3 * DAY)].drop_duplicates("user_id").head(10)
    for user, item in zip(views.user_id, views.item_id, strict=True):
        assert get_probabilities(model, user)[item] > 2 * anonymous[item]


def test_probabilities_are_of_a_like_within_the_horizon(model):
    lists = model.recommend_all(n=2, explain=False)
    future = generate_shop_log(day_count=77).query("timestamp > @NOW and event == 'purchase'")
    hit_count = len(lists.merge(future[["user_id", "item_id"]].drop_duplicates()))
    assert hit_count == pytest.approx(lists.probability.sum(), rel=0.25)


def test_shuffled_rows_give_the_same_network():
    table = LOG[LOG.timestamp < START + 35 * DAY]
    first, second = (
        lr.train(build_knowledge_base(rows), epochs=1, **SETTINGS)
        for rows in (table, table.sample(frac=1, random_state=0))
    )
    assert first.scorer.config.horizon == 7
    for user in ("u1", "u2", "u3"):
        assert get_probabilities(first, user) == pytest.approx(get_probabilities(second, user), rel=1e-5)


def test_no_example_reads_an_event_from_its_cutoff_on():
    """The examples of the latest snapshot must not change if the events of its horizon move to other times."""
    cutoff = NOW + 0.5 - 7 * DAY
    is_moved = LOG.timestamp.between(cutoff, NOW - 1)
    moved = LOG.assign(timestamp=LOG.timestamp.where(~is_moved, NOW - (NOW - LOG.timestamp) // 2))
    encoders = [EventEncoder(TokenIndex(build_catalog(table), ["shop"]), 7, 2) for table in (LOG, moved)]
    first, second = (build_examples(encoder, encoder.collect_stored_events(), 12, 0) for encoder in encoders)
    term_count = first.terms.offsets[np.count_nonzero(first.snapshots == 0)]
    assert term_count > 100
    np.testing.assert_array_equal(first.states, second.states)
    np.testing.assert_array_equal(first.terms.features[:term_count], second.terms.features[:term_count])


def test_an_influence_is_the_fall_without_that_term(model):
    """The user has more terms than the network reads, so another term replaces the removed one."""
    scorer, domain, kinds = model.scorer, model.get_domain(), set()
    for user in LOG.groupby("user_id").item_id.nunique().nlargest(6).index:
        query = model.catalog.build_queries([model.catalog.users.find_index(user)])
        for item in model.recommend(user, n=4):
            reason, index = item.reasons[0], domain.items.find_index(item.item_id)
            removed = next(text for text in domain.items.texts if f" {text};" in reason.text)

            def remove_item(rows, removed=removed):
                return rows.filter_rows(domain.items.texts[rows.items] != removed)

            if is_view := "'view'" in reason.text:
                ablated = replace(query, events={key: remove_item(rows) for key, rows in query.events.items()})
            else:
                ablated = replace(query, histories={"shop": remove_item(query.histories["shop"])})
            decrease = 1 - scorer.probabilities(ablated, domain)[0, index] / item.probability
            assert f"would be {'slightly' if decrease < 0.01 else format(decrease, '.0%')} lower" in reason.text
            kinds.add(is_view)
    assert kinds == {True, False}


def test_supported_links_equal_those_found_by_enumeration():
    encoder = EventEncoder(TokenIndex(build_catalog(LOG.head(1500)), ["shop"]), 7, 2)
    examples, users_by_link, links = (
        build_examples(encoder, encoder.collect_stored_events(), 12, 0),
        defaultdict(set),
        [],
    )
    for index, user in enumerate(examples.users):
        tokens = examples.terms.tokens[slice(*examples.terms.offsets[index : index + 2])]
        for answer in examples.answers[slice(*examples.answer_offsets[index : index + 2])]:
            links.append([(token, answer) for token in tokens])
            for link in links[-1]:
                users_by_link[link].add(user)
    expected = [[len(users_by_link[link]) >= 2 for link in row] + [False] * (12 - len(row)) for row in links]
    assert 0 < np.sum(expected) < sum(map(len, links))
    actual = np.unpackbits(mark_supported_links(examples, 12, 2), axis=1, count=12, bitorder="little")
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("min_support", "leak_range"), [(1, range(15, 21)), (2, range(5))])
def test_one_users_link_is_learned_only_with_a_minimum_support_of_one(min_support, leak_range):
    """Every item has several users, and only one of them buys `second` after `first`."""
    rows = [(f"{part}{n} buyer{k}", f"{part}{n}", START + k) for n in range(20) for part in "ab" for k in range(8)]
    rows += [(f"loner{n}", f"{part}{n}", START + day * DAY) for n in range(20) for part, day in (("a", 1), ("b", 20))]
    catalog = build_catalog(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]))
    config = create_config(horizon=7, epochs=20, dimension=64, learning_rate=0.03, dropout=0.0, min_support=min_support)
    network, _ = training.run_job(TrainingJob(catalog, ["shop"], config, device="cpu"))
    firsts, seconds = (
        network.table[[catalog.domains["shop"].items.find_index(f"{part}{n}") for n in range(20)]] for part in "ab"
    )
    assert ((firsts @ network.transition @ seconds.T).argmax(1).numpy() == np.arange(20)).sum() in leak_range


def test_update_forget_and_private_marks_apply_to_a_saved_network(model, tmp_path):
    directory = tmp_path / "model"
    model.save(directory)
    assert get_probabilities(lr.load(directory), "u1") == pytest.approx(get_probabilities(model, "u1"), rel=1e-5)

    def add_purchases(users):
        table = pd.DataFrame({"user_id": users, "item_id": "launch", "timestamp": NOW + DAY, "event": "purchase"})
        lr.update(directory, ratings={"shop": table})
        return get_probabilities(lr.load(directory), history=[])

    with_one_user, buyers = add_purchases(["u0"]), [f"buyer{number}" for number in range(40)]
    with_many_users = add_purchases(buyers)
    assert max(with_many_users, key=with_many_users.get) == "launch" != max(with_one_user, key=with_one_user.get)
    lr.forget(buyers, directory)
    assert get_probabilities(lr.load(directory), history=[]) == pytest.approx(with_one_user, rel=1e-5)
    staple = model.recommend("u1")[0].item_id
    private = model.with_private(items=[staple]).recommend("u1", n=100)
    assert private and not any(staple == item.item_id or f" {staple};" in item.reasons[0].text for item in private)


def test_an_interrupted_refit_keeps_the_validated_network_and_resumes(tmp_path, monkeypatch):
    kb, settings = build_knowledge_base(LOG[LOG.timestamp < START + 35 * DAY]), SETTINGS | {"epochs": 1}
    train_network = training.Trainer.train_network

    def interrupt_refit(trainer):
        if not trainer.job.validation:
            raise KeyboardInterrupt
        return train_network(trainer)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="partial"):
        patch.setattr(training.Trainer, "train_network", interrupt_refit)
        partial = lr.train(kb, checkpoint=tmp_path / "run", **settings)
    resumed = lr.train(kb, checkpoint=tmp_path / "run", **settings)
    assert partial.partial and len(partial.recommend("u1")) == 10 and not resumed.partial
    assert resumed.scorer.record.epochs == partial.scorer.record.epochs
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("options", [{"as_of": "last-event"}, {"preset": "paper"}, {"horizon": 1000}])
def test_the_last_event_is_used_on_request_and_where_no_cutoff_fits(options):
    assert not lr.train(build_knowledge_base(LOG.head(300)), epochs=1, dimension=8, **options).scorer.config.horizon


def test_the_papers_preset_rejects_now():
    with pytest.raises(lr.InputError, match="reads file order"):
        lr.train(build_knowledge_base(LOG.head(300)), preset="paper", as_of="now")
