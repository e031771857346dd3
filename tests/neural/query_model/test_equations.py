"""The networks against independent numpy implementations of their equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import build_attributed_catalog, generate_walks
from torch import Tensor

from logicrec import KnowledgeBase
from logicrec.api.training import build_training_catalog
from logicrec.neural.indexing import FixedPointGather
from logicrec.neural.query_model.config import PRESETS, create_config
from logicrec.neural.query_model.default_model import Conjunction, Disjunction
from logicrec.neural.query_model.default_objective import DefaultObjective
from logicrec.neural.query_model.network import DeviceSequences
from logicrec.neural.query_model.objective import NOISE_RANGE, DropoutMasks
from logicrec.neural.query_model.paper_objective import PaperObjective, draw_negatives
from logicrec.neural.query_model.softmax import (
    MASKED_LOGIT,
    NegativeSampler,
    compute_inclusion_probabilities,
    compute_log_partition,
)
from logicrec.neural.query_model.token_index import TokenIndex
from logicrec.neural.query_model.training import build_network


@pytest.fixture(scope="module")
def catalog():
    table = generate_walks(users=12)
    return build_attributed_catalog(table[table["timestamp"] <= table["user_id"].str[1:].astype(int)])


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


def build_random_network(catalog, preset, **settings):
    config = create_config(preset, dimension=8, heads=2, scale=10, min_support=1, mixed_precision=False, **settings)
    network = build_network(config, TokenIndex(catalog, ["film"]))
    for weights in network.parameters():
        weights.data.normal_(std=0.5)
    return network


def build_events(network):
    histories = {name: domain.histories for name, domain in network.token_index.catalog.domains.items()}
    return network.token_index.merge_histories(histories)


def compute_noiseless_loss(network, lines, has_fixed_shapes):
    """`network` must have no dropout and no conjunctions, and sample all items. The noise hides no user."""
    objective = DefaultObjective(network, build_events(network))
    objective.start_epoch(torch.Generator())
    objective.has_fixed_shapes = has_fixed_shapes
    objective._noise_sizes = [1, len(lines), lines.numel(), lines.numel(), 0]
    return objective.compute_loss(lines, torch.full((sum(objective._noise_sizes),), NOISE_RANGE - 1)).item()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def cosine(a, b):
    return a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12)


class ReferencePaperModel:
    """The paper's equations in numpy, for one example at a time and without padding."""

    def __init__(self, network):
        self.weights = {name: weights.double().numpy() for name, weights in network.state_dict().items()}
        self.ablation = network.config.preset[6:]

    def apply_mlp(self, name, *inputs):
        hidden = self.weights[f"{name}.hidden.weight"] @ np.concatenate(inputs) + self.weights[f"{name}.hidden.bias"]
        return self.weights[f"{name}.output.weight"] @ np.maximum(hidden, 0)

    def compute_term(self, user, item, liked):
        if self.ablation == "p":
            return self.weights["items"][item] if liked else self.apply_mlp("NOT", self.weights["items"][item])
        return self.apply_mlp("POS" if liked else "NEG", self.weights["users"][user], self.weights["items"][item])

    def encode_terms(self, x):
        for layer in range(2):
            q, k, v = (
                np.hsplit(x @ m.T, 2) for m in np.split(self.weights[f"attention.{layer}.projections.weight"], 3)
            )
            heads = [softmax(q[i] @ k[i].T / np.sqrt(4)) @ v[i] for i in range(2)]
            x = x + np.hstack(heads) @ self.weights[f"attention.{layer}.output.weight"].T
        on_state = np.vstack([self.weights["recurrence.gates.weight"], self.weights["recurrence.candidate.weight"]])
        w_r, w_z, w_h = np.split(np.hstack([on_state, self.weights["recurrence.from_input.weight"]]), 3)
        h = np.zeros(8)
        for x_t in x:
            r, z = sigmoid(w_r @ np.r_[h, x_t]), sigmoid(w_z @ np.r_[h, x_t])
            h = (1 - z) * h + z * np.tanh(w_h @ np.r_[r * h, x_t])
            yield sigmoid(self.weights["recurrence.output.weight"] @ h)

    def solve_formula(self, user, history):
        terms = np.array([self.compute_term(user, *rating) for rating in history])
        result, *others = terms if self.ablation == "e" else self.encode_terms(terms)
        for term in others:
            result = self.apply_mlp("OR", result, term)
        return result

    def predict_item(self, user, history, item):
        if self.ablation == "q":
            formula = self.apply_mlp(
                "OR", self.apply_mlp("NOT", self.solve_formula(user, history)), self.compute_term(user, item, True)
            )
            return 10 * cosine(formula, self.weights["true"])
        return 10 * cosine(self.solve_formula(user, history), self.weights["items"][item])


def get_recent_history(catalog, user, length):
    rated = catalog.domains["film"].histories.select_histories(np.array([user]))
    return list(zip(rated.items, rated.ratings >= 0.8, strict=True))[-length:]


@pytest.mark.parametrize("preset", ["paper", "paper-q", "paper-e", "paper-p"])
def test_paper_scores_and_loss_match_the_reference(catalog, preset):
    network = build_random_network(catalog, preset, history=5, rule_weight=0.3, length_weight=0.02)
    paper, users, windows = (
        ReferencePaperModel(network),
        range(12),
        network.encode_queries(catalog.build_queries(np.arange(12)), "film"),
    )
    expected = [
        [paper.predict_item(user, get_recent_history(catalog, user, 5), item) for item in (3, 4)] for user in users
    ]
    pairs = torch.tensor([[3, 4]] * 12)
    with torch.no_grad():
        np.testing.assert_allclose(network.score_items(windows, "film")[:, 3:5], expected, atol=2e-3)
        np.testing.assert_allclose(network.score_items(windows, "film", pairs), expected, atol=2e-3)
    loss = -sum(np.log(sigmoid(liked - other)) for liked, other in expected)
    for user in users:
        history = get_recent_history(catalog, user, 5)
        loss += 0.3 * sum(
            sigmoid(10 * cosine(paper.compute_term(user, v, True), paper.compute_term(user, v, False)))
            for v, _ in history
        )
        vectors = [
            paper.weights["users"][user],
            *paper.weights["items"][[3, 4, *(v for v, _ in history)]],
            paper.solve_formula(user, history),
        ]
        loss += 0.02 * np.square([*vectors, *(paper.compute_term(user, *rating) for rating in history)]).sum()
    assert PaperObjective(network, build_events(network)).compute_pair_loss(windows, pairs).item() == pytest.approx(
        loss, rel=1e-4
    )


def test_weight_decay_is_the_parameter_loss(catalog):
    network = build_random_network(catalog, "paper-e", weight_decay=0.01)
    optimizer, weights = PaperObjective(network, build_events(network)).create_optimizer(), network.items
    (expected,) = torch.autograd.grad(0.01 * weights.square().sum(), weights)
    weights.grad = torch.zeros_like(weights)
    optimizer.step()
    torch.testing.assert_close(optimizer.state[weights]["exp_avg"], 0.1 * expected)


def test_negatives_are_uniform_over_the_items_not_liked():
    likes = {0: [0, 1, 4], 2: [5], 3: [0, 1, 2, 3, 4]}
    keys = torch.tensor([6 * user + item for user, items in likes.items() for item in items])
    for user in range(4):
        shares = (
            torch.bincount(draw_negatives(keys, torch.full((5000,), user), 6, torch.Generator()), minlength=6) / 5000
        )
        allowed = ~np.isin(range(6), likes.get(user, []))
        np.testing.assert_allclose(shares, allowed / allowed.sum(), rtol=0.12)


@pytest.mark.parametrize("preset", PRESETS)
def test_scores_are_invariant_to_padding_and_batching(catalog, preset):
    network = build_random_network(catalog, preset, history=20)
    with torch.no_grad():
        batched = network.score_items(network.encode_queries(catalog.build_queries(np.arange(12)), "film"), "film")
        for user in range(12):
            sequences = DeviceSequences.from_events(
                network.token_index.merge_histories(catalog.build_queries([user]).histories), network.device
            )
            unpadded = sequences.build_windows(sequences.offsets[1:] - 1, len(sequences.tokens), torch.tensor([user]))
            torch.testing.assert_close(network.score_items(unpadded, "film")[0], batched[user], atol=2e-3, rtol=0)


@pytest.mark.parametrize("has_fixed_shapes", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_single_pass_loss_equals_sum_of_prefix_losses(catalog, repeats, has_fixed_shapes):
    catalog = replace(catalog, repeats=repeats)
    network = build_random_network(catalog, "default", history=100, dropout=0.0, conjunctions=0.0, negatives=0)
    sequences = DeviceSequences.from_events(build_events(network), network.device)
    rows, size, expected = torch.arange(len(sequences.tokens)), network.token_index.start, 0
    network.questions.data[0] = network.questions.data[1]
    for row in rows[sequences.tokens != size]:
        user = sequences.sequence_indices[row]
        scores = network.score_items(sequences.build_windows(row[None] - 1, 100, user[None]), "film")[0].detach()
        earlier = slice(sequences.offsets[user] + 1, row)
        if not repeats:
            scores[sequences.tokens[earlier][sequences.liked[earlier]]] = -torch.inf
        expected -= (1 if sequences.liked[row] else 0.5) * scores.log_softmax(0)[sequences.tokens[row]].item()
    loss = compute_noiseless_loss(network, rows[None], has_fixed_shapes)
    assert loss * len(rows) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("has_fixed_shapes", [False, True])
def test_loss_masks_earlier_likes_and_skips_non_target_domains(has_fixed_shapes):
    film, book = (
        generate_walks(users=30),
        generate_walks(users=30).assign(timestamp=lambda table: table["timestamp"] + 0.5),
    )
    catalog, _ = build_training_catalog(KnowledgeBase.from_frames({"film": film, "book": book}), None)
    network = build_random_network(catalog, "default", neg_weight=0.0, dropout=0.0, conjunctions=0.0, negatives=0)
    sequences = DeviceSequences.from_events(build_events(network), network.device)
    lines, span, expected = torch.arange(300).view(-1, 5), network.token_index.spans["film"], 0
    for row in lines.flatten():
        user, answer = sequences.sequence_indices[row], sequences.tokens[row + 1]
        if sequences.liked[row + 1] and span.start <= answer < span.stop:
            scores = network.score_items(sequences.build_windows(row[None], row % 5 + 1, user[None]), "film")[
                0
            ].detach()
            past = sequences.tokens.where(sequences.liked, -1)[sequences.offsets[user] : row + 1]
            scores[past[(past >= span.start) & (past < span.stop)] - span.start] = -torch.inf
            expected -= scores.log_softmax(0)[answer - span.start].item()
    loss = compute_noiseless_loss(network, lines, has_fixed_shapes)
    assert loss * 300 == pytest.approx(expected, rel=1e-4)


def test_or_is_a_fold_of_one_binary_operation():
    disjunction, disjuncts = Disjunction(4, heads=1), torch.randn(6, 4)
    disjunction.gates.weight.data.normal_(std=0.5)
    with torch.no_grad():
        prefixes = disjunction(disjuncts[None], torch.ones(1, 6, 6, dtype=bool).tril())[0]
        total, mass = 0, 0
        for disjunct, prefix in zip(disjuncts, prefixes, strict=True):
            weight, decay = disjunction.gates(disjunct)
            total, mass = (
                total * (-decay).sigmoid() + weight.exp() * disjunct,
                mass * (-decay).sigmoid() + weight.exp(),
            )
            torch.testing.assert_close(prefix, total / mass, atol=1e-4, rtol=0)


def test_and_ignores_order_and_repeats():
    conjunction, terms = Conjunction(4), torch.randn(3, 4)
    torch.testing.assert_close(conjunction(terms), conjunction(terms[[2, 0, 1, 0]]))
    assert not torch.allclose(conjunction(terms), conjunction(terms[:2]))


def test_dropout_keeps_the_mean_and_varies():
    pool = DropoutMasks(0.25, 100, 100, torch.float32, torch.device("cpu"))
    pool.redraw_masks(torch.Generator())
    masks, other_masks = pool.select_masks(torch.randint(NOISE_RANGE, (2, 100)))
    assert (masks == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert masks.mean() == pytest.approx(1, abs=0.03)
    assert not torch.equal(masks, other_masks)


def test_the_fixed_point_gradient_is_autograds_and_ignores_the_order_of_its_terms():
    table, indices, weights = torch.randn(5, 3, requires_grad=True), torch.randint(4, (5000,)), torch.randn(5000, 3)

    def compute_gradient(gather, order):
        return torch.autograd.grad((gather(table, indices[order]) * weights[order]).sum(), table)[0]

    forward, shuffled = torch.arange(5000), torch.randperm(5000)
    gradient = compute_gradient(FixedPointGather.apply, forward)
    torch.testing.assert_close(gradient, torch.zeros(5, 3).double().index_add(0, indices, weights.double()).float())
    assert torch.equal(gradient, compute_gradient(FixedPointGather.apply, shuffled))
    assert not torch.equal(*(compute_gradient(Tensor.__getitem__, order) for order in (forward, shuffled)))


def test_log_partition_and_its_gradient_equal_autograds():
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(3, 4), (5, 4), (5,)]]
    hidden, weights = torch.tensor([[5, 5], [0, 5], [1, 4]]), torch.randn(3)
    mask = torch.zeros(3, 6).scatter(1, hidden, MASKED_LOGIT)[:, :5]
    actual, expected = (
        compute_log_partition(*inputs, mask.clone()),
        (inputs[0] @ inputs[1].T + inputs[2] + mask).logsumexp(1),
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual @ weights, inputs), torch.autograd.grad(expected @ weights, inputs)
    )


def test_the_sampled_partition_is_unbiased():
    logits, counts = torch.randn(400), torch.arange(400) ** 6 // 10**10
    probabilities, sampler = compute_inclusion_probabilities(counts, 150), NegativeSampler(counts, 150)
    assert probabilities.sum().item() == pytest.approx(150) and probabilities.min() > 0 and (probabilities == 1).any()
    sampler.shuffle_items(torch.Generator())
    samples = [sampler.draw_items(noise) for noise in [0, NOISE_RANGE - 1, *torch.randint(NOISE_RANGE, (2000,))]]
    assert {len(items.unique()) for items, _ in samples} == {150}
    logits += probabilities.log()
    estimate = np.mean([(logits[items] + correction).exp().sum() for items, correction in samples])
    assert estimate == pytest.approx(logits.exp().sum().item(), rel=0.03)
