import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from logicrec.common.metrics import compute_ndcg, compute_novelty, compute_serendipity


def test_ndcg_agrees_with_scikit_learn():
    relevant = np.random.default_rng(0).random((40, 30)) < 0.2
    relevant[:, 29] = True
    expected = ndcg_score(relevant, np.tile(-np.arange(30), (40, 1)), k=5)
    assert compute_ndcg(relevant[:, :5], relevant.sum(axis=1)).mean() == pytest.approx(expected)


def test_srdp_is_the_useful_share_of_what_the_primitive_list_lacks():
    items = np.array([[1, 2, 3, 4], [1, 2, -1, -1], [5, 6, 7, -1]])
    hits = np.array([[1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]], bool)
    srdp, unexpected = compute_serendipity(items, hits, np.array([[9, 1, 8, 7], [2, 1, 3, 4], [7, -1, -1, -1]]))
    assert srdp.tolist() == [1 / 3, 0, 0]
    assert unexpected.tolist() == [3, 0, 2]


def test_novelty_is_mean_self_information():
    assert compute_novelty(np.array([[0, 1], [2, -1], [-1, -1]]), np.array([7, 1, 0]), 7).tolist() == [1, 3]
