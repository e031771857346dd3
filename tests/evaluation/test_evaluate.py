import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logicrec as lr
from logicrec.cli import main
from logicrec.data.problog_writer import format_knowledge_base
from logicrec.evaluation import model_factory
from logicrec.model.privacy import get_unfiltered_facts
from logicrec.model.rule_scorer import build_rule_catalog
from logicrec.model.scorer import Scorer
from logicrec.recommend.results import Reason

RATINGS = Path(__file__).parents[2] / "examples" / "three_domains" / "music_ratings.csv"
NO_BUILT_IN_MODELS = {"models": (), "baselines": ()}


class ConstantScorer(Scorer):
    score = 0.5

    def __init__(self, kb, target):
        self.catalog, self.targets = build_rule_catalog(kb, kb.settings.targets), ("music",)

    def probabilities(self, queries, domain):
        return np.full((len(queries), len(domain.items)), self.score)

    def explain(self, query, domain, items):
        return [((), ())] * len(items)

    def write(self, directory):
        return {}


class ZeroScorer(ConstantScorer):
    score = 0.0


class CustomTopScorer(ConstantScorer):
    def find_top_items(self, *arguments):
        return super().find_top_items(*arguments)


def build_knowledge_base(histories):
    rows = [(f"u{user}", f"i{item}", time) for user, items in enumerate(histories) for time, item in enumerate(items)]
    return lr.KnowledgeBase.from_frames({"music": pd.DataFrame(rows, columns=["user", "item", "timestamp"])})


@pytest.fixture(scope="module")
def example(example_settings):
    return lr.KnowledgeBase.load(example_settings)


@pytest.fixture(scope="module")
def evaluated(example):
    """The evaluation, and a rule model that it made."""
    learned_models = []
    options = {"unexpected": 0.5, "primitive": ["popularity", "single-domain"], "reasons": 100, "tune": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            model_factory,
            "learn",
            lambda *arguments, **keywords: (
                learned_models.append(lr.learn(*arguments, **keywords)) or learned_models[-1]
            ),
        )
        return lr.evaluate(
            example, "music", models=["rules", "single-domain"], split="last", **options
        ), learned_models[0]


def test_metrics_match_the_lists_of_recommend_all(evaluated):
    evaluation, model = evaluated
    table = pd.read_csv(RATINGS).sort_values("date", kind="stable")
    table["position"] = table.groupby("user_id").cumcount()
    last = table[table.rating >= 4].groupby("user_id").tail(1).query("position > 0")
    last = last[last.item_id.isin(model.catalog.domains["music"].items.texts[model.get_domain().histories.items])]
    hits = last.merge(model.recommend_all(10, explain=False), on=["user_id", "item_id"])
    result = evaluation["music"]
    assert result.users == len(last)
    # Only the order of tied items may differ.
    ndcg = (1 / np.log2(hits["rank"] + 1)).sum() / len(last)
    assert result["rules"].metrics["ndcg@10"].value == pytest.approx(ndcg, abs=0.003)
    assert result["rules"].metrics["hit@5"].value == pytest.approx((hits["rank"] <= 5).sum() / len(last), abs=0.005)


def test_every_metric_is_reported(evaluated):
    result = evaluated[0]["music"]
    rules, merged = result["rules"], result["rules, 50% unexpected"]
    for name in ("upcc", "ipcc", "knn", "ease"):
        assert result[name].metrics["ndcg@10"].low > result["popularity"].metrics["ndcg@10"].high
    best = result[result.best_baseline].metrics["ndcg@10"].value
    assert rules.gain.value == pytest.approx(rules.metrics["ndcg@10"].value - best)
    assert result["popularity"].metrics["srdp@10"].value == 0 < rules.metrics["srdp@10"].value
    unexpected_metric = "unexpected@10 vs single-domain"
    assert result["single-domain"].metrics[unexpected_metric].value == 0
    assert merged.metrics[unexpected_metric].value > rules.metrics[unexpected_metric].value
    assert 0.7 < rules.calibration.ratio.value < 1.3
    assert result["single-domain"].reasons.difference.low > 0
    assert len(evaluated[0].to_frame()) == len(result.models) * len(rules.metrics)


@pytest.mark.parametrize("split", ["time", "random", "cold-users", "cold-items"])
def test_rules_beat_popularity_on_each_split(split):
    rng = np.random.default_rng(0)
    rows = [(user, user % 8 * 10 + item) for user in range(200) for item in rng.permutation(10)[:4]]
    music = pd.DataFrame(rows, columns=["user", "item"]).assign(timestamp=rng.permutation(len(rows)))
    users = pd.DataFrame({"user": range(200), "job": [f"j{user % 8}" for user in range(200)]})
    items = pd.DataFrame({"item": range(80), "artist": [f"a{item // 10}" for item in range(80)]})
    kb = lr.KnowledgeBase.from_frames({"music": music}, {"music": items}, users)
    result = lr.evaluate(kb, split=split, n=3, baselines="popularity", reasons=10)["music"]
    assert result["rules"].gain.low > 0
    assert (result["rules"].calibration is not None) == (split in ("time", "cold-users"))


def test_ties_never_favour_the_held_out_item():
    # The held-out items are the first in the file, which is where a stable sort would put its ties.
    kb = build_knowledge_base([range(1001), *([10 + user % 991, user % 10] for user in range(3000))])
    result = lr.evaluate(
        kb, custom={"a": ConstantScorer, "b": ZeroScorer, "c": CustomTopScorer}, reasons=0, **NO_BUILT_IN_MODELS
    )["music"]
    for name in "abc":
        assert result[name].metrics["hit@10"].value == pytest.approx(0.01, abs=0.005)
    assert result["b"].metrics["coverage@10"].value == 0
    sampled = lr.evaluate(kb, custom={"a": ConstantScorer}, candidates=99, **NO_BUILT_IN_MODELS)["music"]
    assert sampled["a"].metrics["hit@10"].value == pytest.approx(0.1, abs=0.02)


class SuccessorScorer(ConstantScorer):
    """Item `i` leads to `i + 1`, and the reason names that rating or another."""

    is_truthful = True

    def probabilities(self, queries, domain):
        numbers, scores = (
            np.array([int(text[1:]) for text in domain.items.texts]),
            super().probabilities(queries, domain),
        )
        histories = queries.histories["music"]
        for row, item in zip(histories.history_indices, histories.items, strict=True):
            scores[row, numbers == numbers[item] + 1] = 1
        return np.where(scores == 1, 1.0, 0.0)

    def explain(self, query, domain, items):
        history, cause = (
            domain.items.texts[query.histories["music"].items],
            f"i{int(domain.items.get_text(items[0])[1:]) - 1}",
        )
        named = next(item for item in history if (item == cause) == self.is_truthful)
        return [([Reason("", [f"likedMusic({self.catalog.users.get_text(query.users[0])},{named})"], 1.0, "")], ())]


class FalseReasonScorer(SuccessorScorer):
    is_truthful = False


def test_reason_ablation_separates_true_from_false_reasons():
    rng = np.random.default_rng(0)
    kb = build_knowledge_base([range(40), *(2 * rng.choice(19, 5, replace=False) for _ in range(150))])
    result = lr.evaluate(kb, custom={"true": SuccessorScorer, "false": FalseReasonScorer}, **NO_BUILT_IN_MODELS)[
        "music"
    ]
    assert (result["true"].reasons.reason.value, result["false"].reasons.reason.value) == (1, 0)
    assert result["true"].reasons.random.low < 1 / 4 < result["true"].reasons.random.high


def test_a_users_attribute_is_deleted_as_a_reason_too():
    rows = [(f"u{user}", f"i{user % 8}_{(user // 8 + step) % 3}") for user in range(240) for step in range(2)]
    users = pd.DataFrame({"user": [f"u{user}" for user in range(240)], "job": [f"j{user % 8}" for user in range(240)]})
    kb = lr.KnowledgeBase.from_frames({"music": pd.DataFrame(rows, columns=["user", "item"])}, users=users)
    ablation = lr.evaluate(kb, split="cold-users", n=3, baselines=(), reasons=30)["music"]["rules"].reasons
    assert ablation.tested == ablation.without_choice == 30 and ablation.reason.value > 0.6


def test_repeats_are_found_only_when_the_settings_allow_them():
    facts = "base(likeMusic(user,music)). learn(likeMusic/2).\n"
    for user in range(120):
        repeated, other = (f"u{user},i{item}" for item in (user % 60, (user * 7 + 1) % 60))
        facts += f"likeMusic({repeated}). likeMusic({other}). likeMusicTime({other},3). "
        facts += "".join(f"likeMusicTime({repeated},{time}). " for time in (1, 2, 4, 5)) + "\n"
    on, off = (
        lr.evaluate(lr.KnowledgeBase.parse(facts + option), n=2, baselines="knn", reasons=5)["music"]
        for option in ("option(repeats,on).", "")
    )
    assert "included" in on.ranking and "hidden" in off.ranking
    assert on["knn"].metrics["hit@2"].value == 1 > off["knn"].metrics["hit@2"].value
    assert on["rules"].metrics["hit@2"].value > 0.9


def test_the_papers_protocol_ranks_rules_and_baselines_among_sampled_items():
    starts = np.random.default_rng(0).integers(150, size=200)
    kb = build_knowledge_base([*((start + np.arange(9)) % 150 for start in starts), [*range(8), 999]])
    result = lr.evaluate(kb, protocol="paper", baselines=["popularity", "knn"], custom={"ties": ConstantScorer})[
        "music"
    ]
    hits = {name: model.metrics["hit@10"].value for name, model in result.models.items()}
    assert hits["ties"] == 0 and hits["popularity"] < 0.4 and hits["knn"] > 0.9 and 0.9 < hits["rules"] < 1


def test_neural_and_hybrid_models_are_evaluated():
    pytest.importorskip("torch")
    kb = build_knowledge_base((start + np.arange(5)) % 40 for start in np.random.default_rng(0).integers(40, size=150))
    result = lr.evaluate(kb, models=["neural", "hybrid"], baselines="popularity", n=3, reasons=20)["music"]
    assert result["neural"].gain.low > 0 and result["hybrid"].gain.low > 0
    assert result["neural"].reasons.tested > 10


def test_figures_depend_on_the_seed_and_not_on_the_other_models(example):
    def evaluate_knn(baselines, seed):
        options = {"models": (), "split": "random", "max_users": 80, "tune": False}
        return lr.evaluate(example, "music", baselines=baselines, seed=seed, **options)["music"]["knn"]

    assert evaluate_knn("knn", 1) == evaluate_knn(["ease", "knn"], 1) != evaluate_knn("knn", 2)


def test_no_model_is_given_a_private_or_a_held_out_fact():
    facts = "likeIt(u,a). likeIt(u,b). likeIt(u,secret). likeIt(v,b). likeIt(v,a). privateItem(secret)."
    received_programs = []
    custom = {
        "spy": lambda kb, target: (
            received_programs.append(format_knowledge_base(get_unfiltered_facts(kb))) or ConstantScorer(kb, target)
        )
    }
    lr.evaluate(
        lr.KnowledgeBase.parse(f"base(likeIt(user,it)). learn(likeIt/2). {facts}"), custom=custom, **NO_BUILT_IN_MODELS
    )
    assert re.findall(r"likeIt\([uv],\w+\)", received_programs[0]) == ["likeIt(u,a)", "likeIt(v,b)"]


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_is_self_contained_and_shows_the_metrics(evaluated, tmp_path):
    evaluated[0].write_report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    page, ndcg = ParsedPage(text), evaluated[0]["music"]["rules"].metrics["ndcg@10"]
    assert page.tags.count("svg") >= 8 and not {"script", "link", "img"} & set(page.tags)
    assert not re.search(r"https?:|url\(|src=|\bnan\b", text)
    assert f"{ndcg.value:.4f} ±{ndcg.margin:.4f}" in page.texts


def test_users_text_stays_text_in_the_report(tmp_path):
    name = '<b x="1">&amp;'
    facts = "base(likeIt(user,'<i>周')). learn(likeIt/2). likeIt(u,a). likeIt(u,b). likeIt(v,b). likeIt(v,a)."
    evaluation = lr.evaluate(lr.KnowledgeBase.parse(facts), custom={name: ConstantScorer}, **NO_BUILT_IN_MODELS)
    evaluation.write_report(tmp_path / "report.html")
    page = ParsedPage((tmp_path / "report.html").read_text("utf-8"))
    assert name in page.texts and any("<i>周" in text for text in page.texts)
    assert "i" not in page.tags and ("x", "1") not in page.attributes


def test_the_command_prints_json_and_writes_the_report(example_settings, tmp_path):
    arguments = ["evaluate", str(example_settings), "--models", "none", "--baselines", "popularity,kNN", "--no-tune"]
    run = CliRunner().invoke(main, [*arguments, "-n", "3", "--format", "json", "--report", str(tmp_path / "r.html")])
    domains = json.loads(run.stdout)["domains"]
    assert list(domains) == ["music", "movie", "book"] and (tmp_path / "r.html").exists()
    hit = domains["book"]["models"]["knn"]["metrics"]["hit@3"]
    assert hit["low"] < hit["value"] < hit["high"]
    assert f"{hit['value']:.4f}" in CliRunner().invoke(main, [*arguments, "-n", "3", "-t", "book"]).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--baselines eaze", "did you mean ease"),
        ("--models none --baselines none", "nothing to evaluate"),
        ("--split random --share 20", "below 1"),
        ("--share 0.1", "requires the split time"),
        ("--split time", "different times"),
        ("--split forward", "have no dates"),
        ("--split cold-items", "attributes"),
        ("--unexpected 30", "share of the list"),
        ("--protocol paper --split time", "cannot be combined with split='time'"),
        ("--report settings.pl", "ends in .html"),
        ("-n 0", "at least 1"),
        ("-n 5000", "at most 1,000"),
        ("", "nothing is left to test"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, arguments, message):
    (tmp_path / "s.pl").write_text("base(likeIt(user,it)). learn(likeIt/2). likeIt(u,a). likeIt(u,b).")
    run = CliRunner().invoke(main, ["evaluate", str(tmp_path / "s.pl"), *arguments.split()])
    assert run.exit_code == 2 and message in run.stderr and not run.stdout


@pytest.mark.parametrize(
    "names",
    [{"models": "none", "baselines": "Popularity, knn"}, {"models": ["none"], "baselines": ["popularity", "knn"]}],
)
def test_python_takes_the_names_that_the_command_line_takes(example, names):
    evaluation = lr.evaluate(example, "likeMusic/2", tune=False, max_users=20, **names)
    assert list(evaluation.to_json()["domains"]["music"]["models"]) == ["popularity", "knn"]
