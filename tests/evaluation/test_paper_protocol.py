from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from planted import build_attributed_catalog, generate_walks

from logicrec.cli import main
from logicrec.common.errors import InputError
from logicrec.evaluation.paper import run_cache, tables
from logicrec.evaluation.protocols.leave_one_out import compute_paper_metrics, compute_sampled_ranks, split_as_in_paper
from logicrec.model.neural_scorer import train_scorer
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.ranking import compute_ranks

TABLE = generate_walks(users=40, length=9, items=150)


@pytest.fixture(scope="module")
def split():
    return split_as_in_paper(build_attributed_catalog(TABLE), "film")


def test_the_split_and_its_negatives_follow_the_protocol(split):
    users, items = split.train.users, split.train.domains["film"].items
    disliked_negatives = 0
    for user, rows in TABLE.groupby("user_id"):
        history, liked = list(rows["item_id"]), set(rows["item_id"][rows["rating"] >= 4])
        later_likes, end = [index for index, item in enumerate(history) if index >= 5 and item in liked], len(history)
        for held_out in (split.test, split.validation):
            row = np.flatnonzero(held_out.queries.users == users.find_index(user))
            assert len(row) == bool(later_likes)
            if later_likes:
                end, part = later_likes.pop(), held_out.select_rows(row)
                assert list(items.texts[[*part.queries.histories["film"].items, *part.items]]) == history[: end + 1]
                negatives = set(items.texts[part.negatives[0]])
                assert len(negatives) == 100 and not negatives & liked
                disliked_negatives += len(negatives & set(history))
        assert (
            list(items.texts[split.train.build_queries([users.find_index(user)]).histories["film"].items])
            == history[:end]
        )
    assert disliked_negatives


def test_metrics_equal_the_papers_equations():
    metrics = compute_paper_metrics(np.array([1, 3, 7, 11]))
    assert metrics == pytest.approx({"N@5": 1.5 / 4, "N@10": (1.5 + 1 / 3) / 4, "HR@5": 0.5, "HR@10": 0.75})


@pytest.mark.parametrize("score", [0.5, np.nan])
def test_ties_never_favour_the_held_out_item(split, score):
    flat = SimpleNamespace(
        catalog=split.train,
        get_block_size=lambda _: 7,
        probabilities=lambda queries, domain: np.full((len(queries), len(domain.items)), score),
    )
    assert compute_sampled_ranks(flat, split.test).tolist() == [101] * len(split.test)


def test_ranking_on_the_device_agrees_with_the_scorers_probabilities(split):
    scorer = train_scorer(split.train, ["film"], create_config(epochs=1, dimension=8), validation=[split.validation])
    np.testing.assert_array_equal(
        compute_ranks(scorer.network, [split.test]).cpu(), compute_sampled_ranks(scorer, split.test)
    )


@pytest.mark.parametrize(
    ("table", "cause"), [(generate_walks(20, 4), "two likes after"), (generate_walks(20), "100 items")]
)
def test_data_too_small_for_the_protocol(table, cause):
    with pytest.raises(InputError, match=cause):
        split_as_in_paper(build_attributed_catalog(table), "film")


def test_reproduce_writes_tables_and_figures_and_runs_nothing_twice(tmp_path, monkeypatch):
    TABLE.to_csv(tmp_path / "ratings.csv", index=False)
    monkeypatch.setitem(tables._SWEEPS, "figure5", ("history", (2, 10), {"NLQ4Rec": {}}))
    command = ["reproduce", str(tmp_path / "ratings.csv"), "--seeds", "1", "--epochs", "1", "--published", "kindle"]
    command += ["--only", "table2", "--only", "table3", "--only", "figure5", "-o"]
    first = CliRunner().invoke(main, [*command, str(tmp_path / "out")])
    assert first.exit_code == 0, first.output
    assert "| NCR | 0.4708 | 0.5139 | 0.6218 | 0.7426 | as published |" in first.stdout
    assert (tmp_path / "out/table3.md").read_text().count("measured, 1 seed; epoch 1 of 1; cut short") == 4
    assert len(ElementTree.parse(tmp_path / "out/figure5.svg").findall(".//{*}circle")) == 2
    monkeypatch.delattr(run_cache, "train_scorer")
    assert CliRunner().invoke(main, [*command, str(tmp_path / "out")]).stdout == first.stdout
    assert "holds other files" in CliRunner().invoke(main, [*command, str(tmp_path)]).stderr
