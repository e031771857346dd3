"""Probabilities against stock ProbLog with the networks' outputs inlined, and gradients against finite differences."""

import math
import random

import pytest
from oracles import run_stock_problog

torch = pytest.importorskip("torch")

from logicrec import NeuralProgram  # noqa: E402
from logicrec.inference.circuits import conjunctions  # noqa: E402

ADDITION = """
nn(reader,[X],Y,[0,1,2,3,4,5,6,7,8,9]) :: digit(X,Y).
addition(X,Y,Z) :- digit(X,A), digit(Y,B), Z is A+B.
"""


def raise_size_error(*_):
    raise conjunctions.CircuitSizeError("too large")


def identity(x):
    return x


def draw_distributions(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).softmax(-1)


class RandomProgram:
    """Facts, rules, disjunctions, negation, vetoes and recursion over the constants 0, 1 and 2."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.truth = draw_distributions(3, 2, seed=seed)[:, 0].clone()
        self.colour = draw_distributions(3, 4, seed=seed + 1)[:, :3].clone()  # A fourth share goes to no outcome.
        lines = ["thing(0). thing(1). thing(2)."]
        lines += [f"{self.draw_label()}::edge({a},{b})." for a in range(3) for b in range(3) if (a + b + seed) % 3]
        lines += [
            f"{self.draw_label(0.3)}::side(X,l); {self.draw_label(0.3)}::side(X,r); 0.125::side(X,m) :- thing(X)."
        ]
        lines += ["path(X,Y) :- edge(X,Y).", "path(X,Y) :- edge(X,Z), path(Z,Y)."]
        goals = ["truth({})", "colour({},red)", "colour({},blue)", "side({},l)", "side({},m)", "path({},1)"]
        for name in "pqr":
            for _ in range(rng.randint(1, 3)):
                body = [rng.choice(["thing(X)", "edge(X,Y)", "thing(X), colour(X,C), thing(Y), colour(Y,C), X < Y"])]
                terms = "XY0" if "Y" in body[0] else "X02"
                body += [rng.choice(["", "", "\\+"]) + rng.choice(goals).format(rng.choice(terms)) for _ in range(2)]
                lines.append(f"{rng.choice(['', self.draw_label() + '::'])}{name}(X) :- {', '.join(body)}.")
            if rng.random() < 0.3:
                lines.append(f"{self.draw_label()}::\\+{name}(X) :- thing(X), truth(X).")
            goals += [name + "({})"] * 2
        self.rules = "\n".join(lines) + "\n"
        self.evidence = {rng.choice(["truth(1)", "colour(0,red)"]): rng.random() < 0.5} if seed % 2 else {}
        if seed % 4 == 1:
            self.evidence["p(0)"] = False
        declarations = "nn(truth,[X]) :: truth(X).\nnn(colour,[X],C,[red,green,blue]) :: colour(X,C).\n"
        networks = {"truth": lambda x: self.truth[x], "colour": lambda x: self.colour[x]}
        self.program = NeuralProgram(declarations + self.rules, networks).double()

    def draw_label(self, max_probability=0.9):
        return self.random.choice(["{}", "t({})"]).format(round(self.random.uniform(0.05, max_probability), 3))

    def solve_with_problog(self):
        text = self.rules.replace("t(0.", "(0.")
        for x in range(3):
            text += f"{self.truth[x]:.15f}::truth({x}).\n"
            outcomes = zip(self.colour[x], ("red", "green", "blue"), strict=True)
            text += "; ".join(f"{p:.15f}::colour({x},{name})" for p, name in outcomes) + ".\n"
        text += "".join(f"evidence({goal},{str(truth).lower()}).\n" for goal, truth in self.evidence.items())
        return run_stock_problog(text + "query(p(_)). query(q(_)). query(r(_)). query(path(0,_)).")


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_agree_with_problog(seed, monkeypatch):
    if seed % 3 == 2:  # Variable elimination instead of decision diagrams.
        monkeypatch.setattr(conjunctions.CircuitCompiler, "compile_probability", raise_size_error)
    case = RandomProgram(seed)
    expected = case.solve_with_problog()
    queries = [f"{start}{x})" for start in ("p(", "q(", "r(", "path(0,") for x in range(3)]
    actual = case.program(queries, evidence=case.evidence)
    assert actual.tolist() == pytest.approx([expected.get(query, 0.0) for query in queries], rel=1e-6, abs=1e-12)
    for x, probability in case.program.answers("r(X)", evidence=case.evidence).as_dict().items():
        assert probability.item() == pytest.approx(expected.get(f"r({x})", 0.0), rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_pass_gradcheck(seed):
    case = RandomProgram(seed)

    def compute_probabilities(truth, colour, logits):
        case.truth, case.colour = truth, colour
        queries = ["r(0)", "r(1)", "\\+q(2)", "p(0), q(0)", "path(0,0)"]
        options = {"evidence": case.evidence}
        return torch.func.functional_call(case.program, {"learned.logits": logits}, (queries,), options)

    inputs = [
        tensor.detach().clone().requires_grad_() for tensor in (case.truth, case.colour, case.program.learned.logits)
    ]
    assert torch.autograd.gradcheck(compute_probabilities, inputs, atol=1e-7, rtol=1e-6)


def test_sums_are_convolutions_and_compile_once(monkeypatch):
    program = NeuralProgram(ADDITION, {"reader": identity})
    compiler, groundings = program._planner.compiler, []
    monkeypatch.setattr(
        compiler, "_ground_query", lambda *a, ground=compiler._ground_query: groundings.append(a) or ground(*a)
    )
    a, b = draw_distributions(2, 21, 10)
    expected = [sum(float(a[s, i] * b[s, s - i]) for i in range(10) if 0 <= s - i < 10) for s in range(21)]
    assert program("addition(A,B,S)", A=a, B=b, S=torch.arange(21)).tolist() == pytest.approx(expected, rel=1e-9)
    assert program("addition(A,B,S)", A=a[3:4], B=b[3:4], S=3).item() == pytest.approx(expected[3], rel=1e-9)
    assert len(groundings) == 1


def test_an_argument_that_changes_the_proofs_is_not_left_open():
    program = NeuralProgram("0.4::coin. 0.3::bad(1). good(X) :- \\+bad(X), coin. big(X) :- nonvar(X), X is 2+3.")
    assert program("good(X)", X=[1, 2]).tolist() == pytest.approx([0.28, 0.4])
    assert program("big(X)", X=[5, 6]).tolist() == [1.0, 0.0]


def test_stored_tensors_share_a_circuit_but_not_an_identity():
    digits = draw_distributions(3, 10)
    program = NeuralProgram(ADDITION, {"reader": identity}, {"d": digits})
    actual = program([f"addition(tensor(d({i})),tensor(d({j})),2)" for i, j in [(0, 1), (2, 2), (1, 2)]])
    pair = [float((digits[i, :3] * digits[j, :3].flip(0)).sum()) for i, j in [(0, 1), (1, 2)]]
    assert actual.tolist() == pytest.approx([pair[0], float(digits[2, 1]), pair[1]], rel=1e-9)
    assert program("addition(tensor(d(I)),tensor(d(J)),2)", I=[0, 2, 1], J=[1, 2, 2]).tolist() == actual.tolist()


def test_a_program_can_name_the_tensor_of_a_query():
    program = NeuralProgram(
        "nn(net,[X])::p(X). q(X) :- p(X), p(tensor(d(0))).", {"net": identity}, {"d": torch.tensor([0.5, 0.25])}
    )
    assert program(["q(tensor(d(0)))", "q(tensor(d(1)))"]).tolist() == pytest.approx([0.5, 0.125])


def test_rows_with_different_circuits_read_their_respective_inputs():
    text = "nn(net,[X])::on(X). 0.5::coin(_). run(X,0) :- on(X). run(X,N) :- N > 0, coin(N), M is N-1, run(X,M)."
    x, n = torch.tensor([0.1, 0.2, 0.3, 0.4, 0.5], requires_grad=True), torch.tensor([3, 0, 1, 3, 0])
    actual = NeuralProgram(text, {"net": identity})("run(X,N)", X=x, N=n)
    torch.testing.assert_close(actual, x * 0.5**n)
    torch.testing.assert_close(torch.autograd.grad(actual.sum(), x)[0], 0.5**n)


def test_log_space_avoids_underflow():
    program = NeuralProgram("t(0.001)::f(X) :- between(1,300,X). all(0). all(N) :- f(N), M is N-1, all(M).")
    loss = program.loss("all(300)")
    loss.backward()
    assert loss.item() == pytest.approx(-300 * math.log(0.001))
    assert program.learned.logits.grad.item() == pytest.approx(-300 * 0.999)
    nearly_certain = NeuralProgram("0.999::f(X) :- between(1,30,X). any :- f(_).")
    assert nearly_certain.loss("any", 0.0).item() == pytest.approx(-30 * math.log(0.001))


def test_long_markov_chain_matches_closed_form():
    text = "0.5::on(0). 0.9::on(T) :- T > 0, S is T-1, on(S). 0.05::on(T) :- T > 0, S is T-1, \\+on(S)."
    assert NeuralProgram(text)("on(150)").item() == pytest.approx(1 / 3 + 0.85**150 / 6)


def test_outputs_of_exactly_zero_and_impossible_rows_give_no_nan():
    program = NeuralProgram(ADDITION, {"reader": identity})
    a = torch.eye(10)[[3, 3, 3]].requires_grad_()
    actual = program("addition(A,B,S)", A=a, B=torch.eye(10)[[4, 4, 4]], S=[7, 8, 99])
    actual.sum().backward()
    assert actual.tolist() == [1.0, 0.0, 0.0]
    assert a.grad.isfinite().all() and a.grad[0, 3] == 1


def test_evidence_for_each_row_and_in_the_program():
    text = "0.1::burglary. 0.2::quake. 0.9::alarm :- burglary. 0.3::alarm :- quake. 0.7::calls :- alarm.\n"
    expected = [
        run_stock_problog(f"{text} evidence(alarm). evidence(quake,{truth}). query(burglary).")["burglary"]
        for truth in ("true", "false")
    ]
    actual = NeuralProgram(text + "evidence(alarm).")("burglary", evidence={"quake": torch.tensor([True, False])})
    assert actual.tolist() == pytest.approx(expected, rel=1e-6)
    assert NeuralProgram(text)("burglary", evidence="alarm, \\+quake").item() == pytest.approx(expected[1])


def test_solve_answers_query_statements():
    text = "0.3::e(a,b). 0.6::e(b,'C d'). p(X,Y) :- e(X,Y). p(X,Y) :- e(X,Z), p(Z,Y). query(p(a,_)). query(e(b,a))."
    actual = {answer: p.item() for answer, p in NeuralProgram(text).solve().items()}
    assert actual == pytest.approx(run_stock_problog(text))


def test_loss_is_cross_entropy():
    program = NeuralProgram("nn(net,[X])::p(X). 0.5::q(X) :- p(X).", {"net": identity})
    x, target = torch.tensor([0.2, 0.9, 0.0, 0.6]), torch.tensor([1.0, 0.0, 0.0, 0.3])
    expected = torch.nn.functional.binary_cross_entropy(x / 2, target)
    torch.testing.assert_close(program.loss("q(X)", target, X=x), expected)
    assert NeuralProgram("0.25::p.").loss("p", [True, False]).item() == pytest.approx(-math.log(0.25 * 0.75) / 2)
