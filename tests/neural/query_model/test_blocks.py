"""Lists and reasons in blocks on the device, against one query at a time on the host."""

import numpy as np
import pandas as pd
import pytest
import torch
from planted import generate_walks

import logicrec as lr
from logicrec.common.errors import LimitError
from logicrec.inference.top_k import select_top_items
from logicrec.neural import devices
from logicrec.neural.query_model.inference import select_top


@pytest.fixture(scope="module", params=[("default", False), ("default", True), ("paper", False)], ids=str)
def model(request):
    preset, repeats = request.param
    film = pd.concat(
        [
            generate_walks(30),
            generate_walks(30, 5).eval("timestamp = timestamp + 50"),
            generate_walks(10, 1).assign(timestamp=60),
        ]
    )
    book = generate_walks(20, 2).assign(timestamp=lambda table: 4 * table["timestamp"] + 3.5)
    kb = lr.KnowledgeBase.from_frames({"film": film, "book": book}, repeats=repeats)
    return lr.train(kb, "film", preset=preset, epochs=2, dimension=8, history=5, device="cpu")


@pytest.mark.parametrize(("width", "n", "level_count"), [(5, 5, 2), (3000, 4, 3), (3000, 10, 4000), (2560, 3, 10**6)])
def test_select_top_equals_stable_sort(width, n, level_count):
    values = (np.random.default_rng(0).integers(level_count, size=(20, width)) / level_count).astype(np.float32)
    columns, top_values = select_top(torch.from_numpy(values), n)
    np.testing.assert_array_equal(columns, np.argsort(-values, kind="stable")[:, :n])
    np.testing.assert_array_equal(top_values, -np.sort(-values)[:, :n])


def test_lists_are_the_top_of_the_dense_probabilities(model):
    scorer, domain, queries = model.scorer, model.get_domain(), model.catalog.build_queries(np.arange(30))
    allowed, hide_seen = np.arange(len(domain.items)) % 3 > 0, not model.catalog.repeats
    seen = queries.histories["film"] if hide_seen else None
    expected_items, expected = select_top_items(scorer.probabilities(queries, domain), 25, allowed, seen)
    items, probabilities = scorer.find_top_items(queries, domain, 25, allowed, hide_seen)
    assert (items == -1).any()
    np.testing.assert_array_equal(items, expected_items)
    np.testing.assert_allclose(probabilities, expected, rtol=1e-6)


def test_batched_reasons_equal_those_of_each_users_formula(model):
    table, lists = model.recommend_all(3), model.recommend_each(3)
    for user, batched in zip(model.catalog.users.texts, lists, strict=True):
        expected = model.recommend(user, 3, query=model.formula(user))
        assert [[r.facts for r in item.reasons] for item in batched] == [
            [r.facts for r in item.reasons] for item in expected
        ]
        shares = [[reason.share for item in items for reason in item.reasons] for items in (batched, expected)]
        assert shares[0] == pytest.approx(shares[1], abs=0.01)
        assert table["reason"][table["user_id"] == user].tolist() == [item.reasons[0].text for item in batched]


def test_out_of_memory_halves_the_blocks(model, monkeypatch):
    expected, score_items, capacity = model.recommend_all(3), model.scorer.network.score_items, 4

    def score_within_capacity(windows, *arguments, **options):
        if len(windows.tokens) > capacity:
            raise torch.OutOfMemoryError
        return score_items(windows, *arguments, **options)

    monkeypatch.setattr(model.scorer.network, "score_items", score_within_capacity)
    pd.testing.assert_frame_equal(model.recommend_all(3), expected, rtol=1e-4)
    capacity = 0
    with pytest.raises(LimitError, match="use the device cpu"):
        model.recommend_all(3)


def test_only_the_device_auto_falls_back_to_the_cpu(monkeypatch):
    def raise_out_of_memory(_device):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    module = torch.nn.Linear(1, 1)
    monkeypatch.setattr(devices, "choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(module, "to", raise_out_of_memory)
    devices.move_to_device(module, "auto")
    with pytest.raises(LimitError, match=r"\(CUDA out of memory\); use the device cpu"):
        devices.move_to_device(module, "cuda")
