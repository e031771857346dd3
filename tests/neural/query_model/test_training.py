import numpy as np
import pytest
import torch
from planted import build_attributed_catalog, generate_walks

from logicrec.common.errors import InputError, LimitError, LogicrecWarning
from logicrec.neural.devices import choose_device
from logicrec.neural.query_model import objective, training
from logicrec.neural.query_model.checkpoint import write_checkpoint
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.ranking import compute_ranks
from logicrec.neural.query_model.training import Trainer
from logicrec.neural.query_model.validation import split_for_validation


@pytest.fixture(scope="module")
def split():
    return split_for_validation(build_attributed_catalog(generate_walks()), ["film"], seed=0)


def create_trainer(split, preset="default", time_limit=None, checkpoint=None, **settings):
    fast_settings = {"dimension": 16, "history": 3, "learning_rate": 0.02, "epochs": 3}
    return Trainer(
        TrainingJob(
            split[0],
            ["film"],
            create_config(preset, **fast_settings | settings),
            split[1],
            "cpu",
            time_limit,
            checkpoint,
        )
    )


def has_equal_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))


def test_a_planted_sequence_is_learned(split):
    network, _ = create_trainer(split, epochs=8, learning_rate=0.01).train_network()
    assert (compute_ranks(network, split[1]) <= 3).float().mean() > 0.95


@pytest.fixture(scope="module")
def large_split():
    return split_for_validation(build_attributed_catalog(generate_walks(1000)), ["film"], seed=0)


@pytest.mark.parametrize("preset", ["paper", "paper-q", "paper-e", "paper-p"])
@pytest.mark.slow
def test_paper_presets_learn_the_planted_sequence(large_split, preset):
    """They need more users: they see one negative per like, and with few users the user vectors memorise the walks."""
    network, _ = create_trainer(
        large_split, preset, dimension=32, history=2, scale=10, epochs=6, learning_rate=0.003
    ).train_network()
    # By chance, one in eight would be among the first three.
    assert (compute_ranks(network, large_split[1]) <= 3).float().mean() > 0.5


def test_sampled_softmax_learns_the_planted_sequence(split):
    network, _ = create_trainer(split, negatives=8, epochs=5).train_network()
    assert (compute_ranks(network, split[1]) == 1).float().mean() > 0.9


def test_held_out_likes_are_not_trained_on(split):
    rated, (held_out,) = split[0].domains["film"].histories, split[1]
    pairs = set(zip(rated.history_indices.tolist(), rated.items.tolist(), strict=True))
    assert len(held_out) >= 50
    assert pairs.isdisjoint(zip(held_out.queries.users.tolist(), held_out.items.tolist(), strict=True))
    np.testing.assert_array_equal(
        held_out.queries.histories["film"].items, rated.select_histories(held_out.queries.users).items
    )


def test_seed_determines_weights_and_global_rng_is_unchanged(split):
    state = torch.get_rng_state()
    first, repeated, other = (create_trainer(split, seed=seed, epochs=1).train_network()[0] for seed in (1, 1, 2))
    assert has_equal_weights(first, repeated) and not has_equal_weights(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_early_stopping_keeps_the_best_epoch(split):
    network, record = create_trainer(split, epochs=50, patience=2).train_network()
    ndcg_values = [epoch["ndcg"] for epoch in record.epochs]
    assert (record.stopped, record.best_epoch, len(ndcg_values)) == (
        "validation",
        np.argmax(ndcg_values) + 1,
        record.best_epoch + 2,
    )
    assert has_equal_weights(network, create_trainer(split, epochs=record.best_epoch).train_network()[0])


@pytest.mark.parametrize("preset", ["default", "paper-e"])
def test_resumed_run_equals_uninterrupted_run(split, preset, tmp_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    path = tmp_path / "checkpoint"
    assert create_trainer(split, preset, checkpoint=path).train_network(raise_interrupt)[1].partial
    _, record = create_trainer(split, preset, 0, path).train_network()
    assert (record.stopped, len(record.epochs)) == ("time limit", 2)
    resumed, uninterrupted = create_trainer(split, preset, checkpoint=path), create_trainer(split, preset)
    assert not resumed.train_network()[1].partial
    uninterrupted.train_network()
    assert has_equal_weights(resumed.network, uninterrupted.network) and has_equal_weights(
        resumed.best, uninterrupted.best
    )
    with pytest.warns(LogicrecWarning, match="other data or settings"):
        create_trainer(split, preset, seed=1, epochs=1, checkpoint=path).train_network()


@pytest.mark.parametrize("preset", ["default", "paper-e"])
def test_training_resumes_mid_epoch(split, preset, tmp_path, monkeypatch):
    def write_and_stop(*arguments):
        write_checkpoint(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "_UPDATES_PER_SEGMENT", 4)
    path = tmp_path / "checkpoint"
    uninterrupted, resumed = (
        create_trainer(split, preset, epochs=1),
        create_trainer(split, preset, epochs=1, checkpoint=path),
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "write_checkpoint", write_and_stop)
        create_trainer(split, preset, checkpoint=path).train_network()
    assert create_trainer(split, preset, 0, path).train_network()[1].steps == 5
    assert has_equal_weights(resumed.train_network()[0], uninterrupted.train_network()[0])


def test_non_checkpoint_file_is_not_overwritten(split, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not a readable logicrec checkpoint"):
        create_trainer(split, checkpoint=tmp_path / "notes").train_network()
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("preset", ["default", "paper", "paper-q", "paper-p"])
def test_mixed_precision_gives_nearly_the_same_loss(split, preset, monkeypatch):
    monkeypatch.setattr(objective, "has_bfloat16", lambda _: True)
    mixed, full = (create_trainer(split, preset, epochs=1, batch=512, mixed_precision=flag) for flag in (True, False))
    # A tensor that is created without naming its device would be placed on `meta`, and fail.
    with torch.device("meta"):
        _, record = mixed.train_network()
    expected = full.train_network()[1].epochs[0]["loss"]
    assert expected != record.epochs[0]["loss"] == pytest.approx(expected, rel=0.05)


def test_missing_gpu_raises_input_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epoch": 3}, "did you mean epochs"),
        ({"epochs": 0}, "above 0"),
        ({"epochs": 2.5}, "non-negative integer"),
        ({"learning_rate": float("nan")}, "non-negative number"),
        ({"dropout": 1}, "below 1"),
        ({"layers": 3}, "does not use"),
        ({"preset": "paper", "dimension": 30}, "multiple"),
        ({"preset": "best"}, "preset must be one of"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(InputError, match=cause):
        create_config(**settings)


def test_oversized_settings_and_data_without_examples_are_rejected():
    with pytest.raises(LimitError):
        create_config(dimension=10**6)
    with pytest.raises(InputError, match="nothing to train on"):
        create_trainer((build_attributed_catalog(generate_walks(length=1)), []))
