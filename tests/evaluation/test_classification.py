"""AUC and average precision equal scikit-learn's, and no test label reaches learning."""

import json

import numpy as np
import pytest
from accuracy_tasks import format_facts
from click.testing import CliRunner
from likelihood_tasks import CITATION_SETTINGS, generate_citations
from oracles import run_stock_problog
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from logicrec.cli import main
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.evaluation.classification import compute_classification_metrics, evaluate_classifier


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.pl").write_text(
        CITATION_SETTINGS.replace("mode(covers(+,-)).", "") + "".join(generate_citations(50)[:2])
    )
    facts, examples, _ = generate_citations(14, seed=1)
    (tmp_path / "facts.pl").write_text(facts)
    (tmp_path / "examples.pl").write_text(examples)
    (tmp_path / "positives.pl").write_text("cites(r1,p1).")
    return lambda *arguments: CliRunner().invoke(main, ["evaluate", "train.pl", *arguments])


@pytest.mark.parametrize("label_values", [(0, 1), (0, 0.25, 0.8, 1)])
def test_metrics_match_scikit_learn_with_ties(label_values):
    generator = np.random.default_rng(0)
    labels = generator.choice(label_values, 300).astype(float)
    probabilities = (0.1 + 0.3 * labels + 0.5 * generator.random(300)).round(1)
    arguments, weights = (np.repeat([1, 0], 300), np.tile(probabilities, 2)), np.append(labels, 1 - labels)
    expected = [
        score(*arguments, sample_weight=weights) for score in (roc_auc_score, average_precision_score, log_loss)
    ]
    metrics = compute_classification_metrics(probabilities, labels)
    assert [metrics.auc, metrics.average_precision, metrics.log_loss] == pytest.approx(expected)


def test_metrics_of_a_test_program_match_stock_problog(run_evaluate):
    output = run_evaluate("--test", "facts.pl", "--test", "examples.pl", "--format", "json").stdout
    (result,) = json.loads(output)["classifiers"]
    facts, examples, atoms = generate_citations(14, seed=1)
    answers = run_stock_problog(
        "\n".join(result["folds"][0]["rules"]) + "\n" + facts + format_facts("query({}).", atoms)
    )
    arguments = [f"1.0::{atom}" in examples for atom in atoms], [round(answers[atom], 9) for atom in atoms]
    assert result["auc"] == pytest.approx(roc_auc_score(*arguments))
    assert result["average_precision"] == pytest.approx(average_precision_score(*arguments))
    assert result["auc"] > 0.7


def test_rare_targets_are_cross_validated_by_default(run_evaluate, tmp_path):
    settings = "learn(t/2). base(t(x,x)). base(a(x)). mode(a(+)). a(0). a(1).\n"
    examples = ((float(x == 0), x, y) for x in range(25) for y in range(10))
    (tmp_path / "train.pl").write_text(settings + format_facts("{}::t({},{}).", examples))
    lines = run_evaluate().stdout.splitlines()
    assert lines[0] == "t/2, objective likelihood, 5-fold cross-validation"
    assert lines[-2].split()[:2] == ["All", "250"]


@pytest.mark.parametrize("objective", ["likelihood", "accuracy"])
def test_a_body_reads_only_the_training_labels_of_its_fold(objective):
    program = "learn(t/2). base(t(x,x)). mode(t(+,+)). example_mode(auto).\n"
    kb = KnowledgeBase.parse(program + "".join(f"t(a{n},b{n}). t(b{n},a{n}).\n" for n in range(30)))
    (result,) = evaluate_classifier(kb, objective=objective, folds=3, length=2)
    # The symmetry rule would give AUC 1, but about a third of the reverse pairs are in the same test fold.
    assert 0.7 < result.summary.auc < 0.95
    assert [fold.positive_weight for fold in result.folds] == [20, 20, 20]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--test", "facts.pl"], "the test program has no examples of cites/2"),
        (["--test", "positives.pl"], "1 positive and 0 negative examples"),
        (["--test", "examples.pl", "--cross-validate", "3"], "cannot be combined with a test program"),
        (["--cross-validate", "500"], "use fewer folds"),
        (["--objective", "likelihood", "--split", "random"], "--split is for top-N lists"),
    ],
)
def test_invalid_input_names_the_cause(run_evaluate, arguments, expected):
    result = run_evaluate(*arguments)
    assert result.exit_code == 2
    assert expected in result.stderr
