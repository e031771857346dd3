"""Every import path, attribute and keyword that the user docs of release 6232a29 show still exists."""

import dataclasses
import inspect
import pkgutil

import pytest

import logicrec as lr

ATTRIBUTES = {
    "logicrec": """InputError KnowledgeBase LimitError LogicrecError LogicrecWarning NeuralProgram Recommender
        UnknownIdError evaluate forget import_tables learn load query train update""",
    "logicrec:KnowledgeBase": "load parse from_frames relations rules general settings symbols",
    "logicrec:Recommender": """recommend recommend_all recommend_tables recommend_each explain export formula save
        targets partial rules text with_rules without_rules switched_off switched_on with_private with_public updated
        refreshed without_user""",
    "logicrec:NeuralProgram": "load answers log_probability loss solve to_text learned_probabilities",
    "logicrec.inference.engine:Engine": """probabilities lineage combine ground relation answers is_certain defines
        dependencies overlaid""",
    "logicrec.learning.accuracy": "AccuracyOptions learn_theory",
    "logicrec.logic.formula": "Neg Pos full linear parse_formula",
    "logicrec.logic.formula:Pos": "disjuncts terms to_dot to_graph to_svg",
    "logicrec.logic.parsing": "parse_rules",
    "logicrec.neural.workers": "run_rank",
    "logicrec.recommend.results:Recommendations": "user_id domain to_json",
    "logicrec.recommend.results:Recommendation": "item_id title probability reasons vetoes unexpected to_json",
    "logicrec.recommend.results:Reason": "text share rule facts instances kind source to_json",
    "logicrec.recommend.results:Veto": "text factor rule facts instances source to_json",
    "logicrec.recommend.results:Explanation": "item probability reasons vetoes rank cutoff rated verdict to_json",
    # The docs give these names without a module.
    "logicrec.inference.problog.bounds": "Bounds",
    "logicrec.inference.problog.export": "export_program",
    "logicrec.inference.engine.proofs": "prove",
    "logicrec.common.deadline": "Deadline",
    "logicrec.model.scorer": "Scorer",
}
PARAMETERS = {
    "logicrec:KnowledgeBase.load": "trust",
    "logicrec:KnowledgeBase.from_frames": "ratings items users",
    "logicrec:import_tables": "ratings items users output",
    "logicrec:learn": "kb target neural extend",
    "logicrec:train": "kb target workers launcher",
    "logicrec:load": "target",
    "logicrec:evaluate": "kb target custom",
    "logicrec:query": "program",
    "logicrec:forget": "users",
    "logicrec:NeuralProgram": "networks",
    "logicrec:NeuralProgram.loss": "query target",
    "logicrec:Recommender.recommend": "user n",
    "logicrec:Recommender.recommend_all": "n",
    "logicrec:Recommender.explain": "user item n",
    "logicrec:Recommender.export": "user item",
    "logicrec:Recommender.formula": "user",
    "logicrec:Recommender.save": "path",
    "logicrec.inference.engine:Engine.probabilities": "rules examples recursive",
    "logicrec.inference.engine:Engine.lineage": "rule examples",
    "logicrec.inference.engine:Engine.combine": "lineages",
    "logicrec.inference.engine:Engine.ground": "body start",
    "logicrec.inference.engine:Engine.relation": "predicate",
    "logicrec.inference.engine:Engine.answers": "predicate",
    "logicrec.inference.engine:Engine.overlaid": "extra",
    "logicrec.inference.problog.export:export_program": "engine rules example",
    "logicrec.inference.engine.proofs:prove": "engine rules example",
    "logicrec.logic.formula:full": "terms",
    "logicrec.logic.formula:linear": "terms",
    "logicrec.neural.workers:run_rank": "job rank address",
}


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_attributes_exist(path):
    namespace = pkgutil.resolve_name(path)
    field_names = [field.name for field in dataclasses.fields(namespace)] if dataclasses.is_dataclass(namespace) else []
    assert set(ATTRIBUTES[path].split()) <= {*dir(namespace), *field_names}


@pytest.mark.parametrize("path", PARAMETERS)
def test_parameters_exist(path):
    assert set(PARAMETERS[path].split()) <= set(inspect.signature(pkgutil.resolve_name(path)).parameters)


def test_request_keywords_are_accepted(example_model):
    options = {"target": "music", "context": None, "where": None, "allow": ["mu5"], "deny": ["mu1"]}
    options |= {"include_seen": True, "unexpected": 0, "explain": False}
    assert [item.item_id for item in example_model.recommend("u17", history=None, query=None, **options)] == ["mu5"]
    assert list(example_model.recommend_all(users=["u17"], cluster=None, **options)["item_id"]) == ["mu5"]


def test_input_errors_have_a_cause_and_a_location():
    with pytest.raises(lr.InputError) as raised:
        lr.KnowledgeBase.parse("p(a).\np(.")
    assert raised.value.cause in str(raised.value) and raised.value.path and raised.value.line == 2
