"""The example scripts reach the results that they document."""

import re
import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("sklearn")

EXAMPLES = Path(__file__).parents[3] / "examples" / "neural"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.mark.parametrize("digits", ["1", "2"])
def test_digits_are_learned_from_sums(run_example, digits):
    output = run_example("digit_addition.py", "--digits", digits, "--steps", "120")
    assert float(re.search(r"unseen images: ([\d.]+)%", output)[1]) > 90


@pytest.mark.slow
def test_rule_probabilities_are_recovered(run_example):
    rows = re.findall(r"^(0\.\d\d) +(0\.\d+) ", run_example("rule_probabilities.py"), re.MULTILINE)
    assert len(rows) == 7
    assert all(abs(float(true) - float(learned)) < 0.04 for true, learned in rows)


@pytest.mark.slow
def test_items_without_ratings_are_recommended(run_example):
    output = run_example("new_items.py", "--users", "60", "--steps", "60")
    program, random_baseline = (float(re.search(rf"{row} +([\d.]+)", output)[1]) for row in ("the program", "chance"))
    assert program > 1.5 * random_baseline
