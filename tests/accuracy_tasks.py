"""Generated learning tasks, and the predictions of stock ProbLog for a learned theory."""

import re

import numpy as np
from oracles import run_stock_problog

from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy import AccuracyOptions, learn_theory

PLANTED_RULES = [(1.0, ["a", "b"]), (1.0, ["\\+c", "d", "e"])]


def learn_from_text(text, deadline=None, **options):
    """Return the theory that `learn_theory` learns from the program `text`, with `options` as `AccuracyOptions`."""
    kb = KnowledgeBase.parse(text)
    return learn_theory(Engine(kb), kb.settings.targets[0], kb.settings.modes, AccuracyOptions(**options), deadline)


def get_weights_by_body(theory):
    """Return the weight of each rule of `theory`, keyed by the set of its literals as text."""
    return {frozenset(map(str, rule.body)): rule.probability for rule in theory.rules}


def convert_planted_rules(rules):
    """Return planted `(weight, feature names)` pairs in the form of `get_weights_by_body`."""
    return {frozenset(f"{name}(A)" for name in body): weight for weight, body in rules}


def generate_feature_task(rules, count, seed=0, flipped=0.0, blur=0.0, names="abcdefg"):
    """Return a task of `count` examples of t/1, labelled by `rules` over random Boolean features.

    `flipped` is the fraction of inverted labels, and `blur` the standard deviation of their Gaussian noise.
    """
    generator = np.random.default_rng(seed)
    holds = {name: generator.random(count) < 0.5 for name in names}
    failure_probabilities = np.ones(count)
    for weight, body in rules:
        failure_probabilities *= 1 - weight * np.prod([holds[name[-1]] ^ (len(name) > 1) for name in body], axis=0)
    labels = np.clip(1 - failure_probabilities + blur * generator.normal(size=count), 0, 1)
    labels = np.where(generator.random(count) < flipped, 1 - labels, labels)
    lines = ["learn(t/1). base(t(x)).", *(f"base({name}(x)). mode({name}(+))." for name in names)]
    lines += [f"{name}(x{row})." for name in names for row in np.flatnonzero(holds[name])]
    return "\n".join(lines + [f"{label:.6f}::t(x{row})." for row, label in enumerate(labels)]) + "\n"


def format_facts(template, values):
    """Return one line of `template` for each of `values`, where a tuple fills several fields."""
    return "".join(template.format(*(value if isinstance(value, tuple) else [value])) + "\n" for value in values)


def predict_with_problog(rules, program, examples, recursive=False):
    """Return stock ProbLog's probability of each of `examples` under `rules`. `program` has one target fact per
    line.
    """
    text = re.sub(r"(?m)^%.*\n", "", rules)
    name = examples[0].partition("(")[0]
    renamed = re.sub(rf"\b{name}\(", "guess(", text) if recursive else re.sub(rf"(?m)(^|::){name}\(", r"\1guess(", text)
    queries = {example: example.replace(name, "guess", 1) for example in examples}
    if f"{name}(" not in renamed:
        answers = run_stock_problog(program + "\n" + renamed + format_facts("query({}).", queries.values()))
        return np.array([answers[query] for query in queries.values()])
    predictions = []
    for example, query in queries.items():
        other_facts = re.sub(rf"(?m)^(.*::)?{re.escape(example)}\.$", "", program)
        predictions.append(run_stock_problog(f"{other_facts}\n{renamed}query({query}).")[query])
    return np.array(predictions)
