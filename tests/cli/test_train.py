import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner
from planted import generate_walks

import logicrec
from logicrec.cli import main
from logicrec.logic.formula import parse_formula


@pytest.fixture(scope="module")
def settings_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("train")
    logicrec.import_tables({"film": generate_walks()}, output=directory / "data")
    return str(directory / "data/settings.pl")


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_time_limit_saves_a_partial_model_and_rerunning_resumes(settings_path, tmp_path):
    model, checkpoint = tmp_path / "model", tmp_path / "model.checkpoint"
    command = ["train", settings_path, "-o", model, "--dimension", 16, "--epochs", 5, "--learning-rate", 0.02]
    logicrec.train(
        logicrec.KnowledgeBase.load(settings_path), dimension=16, epochs=2, learning_rate=0.02, checkpoint=checkpoint
    )
    stopped = run_command(*command, "--time-limit", 0.001)
    assert "Saved a partial model" in stopped.stdout and checkpoint.exists()
    finished = run_command(*command)
    assert "Resuming in epoch 3" in finished.stderr and "partial" not in finished.output
    assert not checkpoint.exists()
    [best] = logicrec.load(model).recommend(history=parse_formula("Pos(u,i3) | Pos(u,i4)"), n=1)
    assert (best.item_id, best.reasons[0].kind) == ("i5", "influence")


def test_sequence_is_learned_from_few_ratings():
    rows = [(f"u{n}", item) for n in range(10) for item in ("abc" if n % 2 else "xyz")]
    kb = logicrec.KnowledgeBase.from_frames({"film": pd.DataFrame(rows, columns=["user_id", "item_id"])})
    model = logicrec.train(kb, dimension=16)
    assert model.recommend(history=parse_formula("Pos(a) | Pos(b)"))[0].item_id == "c"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", "likeFlim/2"], "likeFilm/2"),
        (["--epochs", 0], "above 0"),
        (["--workers", 0], "workers"),
        (["--time-limit", "nan"], "time_limit"),
    ],
)
def test_invalid_flags_are_rejected(settings_path, tmp_path, flags, cause):
    result = run_command("train", settings_path, "-o", tmp_path / "model", *flags)
    assert result.exit_code == 2 and cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_missing_torch_error_names_the_extra(settings_path, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from logicrec.cli import main; main()"
    command = [sys.executable, "-c", program, "train", settings_path, "-o", tmp_path / "model"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "pip install 'logicrec[neural]'" in result.stderr
