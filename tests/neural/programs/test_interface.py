"""`NeuralProgram` as a torch module: DeepProbLog's syntax, learning, saving and error messages."""

import copy

import numpy as np
import pytest
from oracles import run_stock_problog

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from logicrec import InputError, LimitError, NeuralProgram  # noqa: E402

COLOURS = "nn(net,[X],Y,[red,green,blue]) :: colour(X,Y).\n"
LEARNABLE = """
t(0.3)::rain. t(_)::wind.
t(1/4)::sky(grey); t(_)::sky(blue); 0.25::sky(red).
t(0.2)::bird(crow); t(0.3)::bird(gull).
t(0.9)::wet :- rain, \\+sky(blue).
t(0.5)::\\+wet :- wind.
"""


def identity(x):
    return x


def build_classifier():
    return nn.Sequential(nn.Linear(2, 3), nn.Softmax(-1))


def test_answers_for_a_variable():
    program = NeuralProgram(COLOURS, {"net": identity})
    answers = program.answers("colour(X,C)", X=np.array([[0.2, 0.7, 0.1], [0.6, 0.1, 0.3]]))
    assert (answers.variables, answers.values, answers.best()) == (("C",), ["blue", "green", "red"], ["green", "red"])
    assert answers.as_dict()["blue"].tolist() == pytest.approx([0.1, 0.3])


def test_answers_differ_between_rows_and_ids_stay_text():
    program = NeuralProgram("0.5::likes('007',[a,1]). 0.25::likes(7,'B x'). 0.75::likes(7,2.5).")
    answers = program.answers("likes(U,I)", U=["007", "7", "X), fail"])
    assert answers.values == [2.5, "B x", ("a", 1)]
    assert answers.probabilities.tolist() == [[0, 0, 0.5], [0.75, 0.25, 0], [0, 0, 0]]
    assert answers.best() == [("a", 1), 2.5, None]
    assert program.answers("likes(U,I)").best() == (7, 2.5)
    assert program("likes(7,_)").item() == pytest.approx(1 - 0.75 * 0.25)
    assert program("likes(U,_)", U=[]).shape == (0,)


def test_network_inputs_are_collated_by_type():
    received = []
    program = NeuralProgram(
        "nn(net,[A,B,C,D,E])::p(A,B,C,D,E).", {"net": lambda *x: received.extend(x) or torch.ones(2)}
    )
    program("p(A,B,C,D,[x,1])", A=[3, 4], B=["Ann", "bo"], C=[0.5, 1.5], D=torch.ones(2, 5, dtype=torch.long))
    assert (received[0].tolist(), received[1], received[2].tolist()) == ([3, 4], ["Ann", "bo"], [[0.5], [1.5]])
    assert (received[3].shape, received[4]) == ((2, 5), [["x", 1], ["x", 1]])


def test_each_network_runs_once_a_batch_on_distinct_inputs():
    received = []
    text = "nn(net,[I])::good(I). has(a,1). has(a,2). has(b,2). has(c,3). happy(U) :- has(U,I), good(I)."
    program = NeuralProgram(text, {"net": lambda i: received.append(sorted(i.tolist())) or i / 4})
    assert program("happy(U)", U=["a", "b", "c", "a"]).tolist() == pytest.approx([0.625, 0.5, 0.75, 0.625])
    assert received == [[1, 2, 3]]


def test_embedding_networks_and_tensor_predicates():
    text = """
    nn(encoder,[X],E) :: code(X,E).
    nn(net,[X],Y,[red,green,blue]) :: colour(X,Y).
    P::near(A,B) :- code(A,U), code(B,V), rbf(U,V,P).
    shade(A,C) :- code(A,U), one_hot(1,2,V), add(U,V,W), colour(W,C), member(C,[red,blue]).
    """
    encoder, net = nn.Linear(4, 2), build_classifier()
    program = NeuralProgram(text, {"encoder": encoder, "net": net})
    a, b = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))
    actual, expected = program("near(A,B)", A=a, B=b), torch.exp(-(encoder(a) - encoder(b)).norm(dim=1))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(p.sum(), encoder.weight) for p in (actual, expected)))
    shades = net(encoder(a) + torch.tensor([0.0, 1.0]))
    torch.testing.assert_close(
        program("shade(A,C)", A=a, C=["red", "green", "blue"]), shades.diag() * torch.tensor([1, 0, 1])
    )


def test_deepproblog_style_networks_and_tensor_sources_work():
    class Source:
        def __getitem__(self, key):
            return torch.ones(int(key[0]))

    text = "nn(items,[X])::long(X). append(mine,mine,mine). both(L) :- member(X,L), long(X)."
    program = NeuralProgram(
        text, {"items": lambda x: x.sum(0, keepdim=True) / 10}, {"s": Source()}, unbatched=["items"]
    )
    assert program("both([tensor(s(2)),tensor(s(5))]).").item() == pytest.approx(1 - 0.8 * 0.5)
    assert program.answers("append(X,_,_)").values == ["mine"]


def test_learning_finds_the_frequencies():
    program = NeuralProgram("t(_)::die(1); t(_)::die(2); t(_)::die(3); 0.1::die(4). t(_)::win :- die(1).")
    optimizer = torch.optim.LBFGS(program.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = program.loss("die(X)", X=[1] * 5 + [2] * 3 + [3]) + program.loss("win", 0.8, evidence="die(1)")
        loss.backward()
        return loss

    optimizer.step(closure)
    expected = {"die(1).": 0.5, "die(2).": 0.3, "die(3).": 0.1, "win :- die(1).": 0.8}
    assert dict(program.learned_probabilities()) == pytest.approx(expected, abs=2e-3)


def test_initial_probabilities_are_preserved():
    program = NeuralProgram(LEARNABLE)
    actual = program(["rain", "sky(grey)", "sky(blue)", "sky(red)", "bird(crow)", "bird(_)"])
    assert actual.tolist() == pytest.approx([0.3, 0.25, 0.5, 0.25, 0.2, 0.5], rel=1e-6)


def test_learned_programs_are_written_back_as_text():
    program = NeuralProgram(LEARNABLE)
    nn.init.normal_(program.learned.logits, std=2, generator=torch.Generator().manual_seed(0))
    queries = ["wet", "sky(red)", "sky(blue)", "bird(gull)"]
    expected = run_stock_problog(program.to_text() + "".join(f"query({query}).\n" for query in queries))
    reloaded = NeuralProgram(program.to_text(learnable=True))
    assert reloaded.learned.logits.shape == program.learned.logits.shape
    for module in (program, reloaded):
        assert module(queries).tolist() == pytest.approx([expected[query] for query in queries], rel=1e-6)


def test_state_dict_round_trip_and_copies(tmp_path):
    (tmp_path / "model.pl").write_text(COLOURS + LEARNABLE + "odd(X) :- colour(X,red), wet.")

    def load_program():
        tensors = {"learned": nn.Parameter(torch.randn(2, 2))}
        return NeuralProgram.load(tmp_path / "model.pl", networks={"net": build_classifier()}, tensors=tensors)

    first, second, query = load_program(), load_program(), "odd(tensor(learned(1)))"
    with torch.inference_mode():
        expected = first(query).item()
    first.loss(query).backward()
    assert [parameter.grad.any().item() for parameter in first.parameters()] == [True] * 4
    assert second(query).item() != expected
    torch.save(first.state_dict(), tmp_path / "weights.pt")
    second.load_state_dict(torch.load(tmp_path / "weights.pt", weights_only=True))
    assert second(query).item() == copy.deepcopy(first)(query).item() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nn(nett,[X])::p(X).", "no network is bound to the name nett; did you mean net"),
        ("nn(net,X)::p(X).", "inputs as a list"),
        ("nn(net,[Z])::p(X).", "the input Z is in neither"),
        ("nn(net,[X],Y,[a,b])::p(X).", "the output Y must be a variable of the head"),
        ("nn(net,[X],Y,[])::p(X,Y).", "a list of constants"),
        ("t(1.5)::p.", "between 0 and 1"),
        ("t(0.7)::p; t(0.7)::q.", "add up to 1.4"),
        ("t(_,X)::p(X).", "t takes one argument"),
        ("model.pl", "NeuralProgram.load"),
        (":- use_module('mine.py').", "trust"),
    ],
)
def test_invalid_programs_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        NeuralProgram(text, {"net": identity})


@pytest.mark.parametrize(
    ("query", "bindings", "message"),
    [
        ("colour(X,red)", {"X": torch.ones(2, 4) / 4}, r"shape \(2, 3\).*not a tensor of shape \(2, 4\)"),
        ("colour(X,red)", {"X": torch.ones(2, 3)}, "a row sums to 3; end a network in softmax"),
        ("colour(X,red)", {"X": -torch.ones(2, 3)}, "range from -1 to -1"),
        ("colour(X,red)", {"X": torch.full((2, 3), torch.nan)}, "NaN"),
        ("colour(X,C)", {"X": torch.eye(3), "C": ["red"]}, "X has 3, C has 1"),
        ("colour(X,C)", {"X": torch.eye(3), "C": torch.ones(3)}, "C in colour.X,C. is a constant"),
        ("colour(X,C)", {"X": torch.eye(3)}, "C is unbound"),
        ("colour(X,red)", {"x": torch.eye(3)}, "no variable x; did you mean X"),
        ("color(a,red)", {}, "no clauses for color/2; did you mean colour/2"),
        ("colour(_,red)", {}, "unbound variable"),
        ("colour(a red)", {}, "syntax error|missing"),
        ("colour(tensor(tests(0)),red)", {}, "bound to the name tests; did you mean test"),
        ("colour(tensor(test(3)),red)", {}, "no tensor for 3"),
        ("colour(X,red)", {"X": torch.eye(3), "evidence": "colour(X,red)"}, "impossible in row 1"),
    ],
)
def test_invalid_queries_leave_the_program_usable(query, bindings, message):
    program = NeuralProgram(COLOURS, {"net": identity}, {"test": torch.eye(3)})
    with pytest.raises(InputError, match=message):
        program(query, **bindings)
    assert program("colour(tensor(test(1)),green)").item() == 1


def test_a_query_loads_no_python(tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="trust"):
        NeuralProgram("p.")("use_module(File)", File=str(tmp_path / "mine.py"))
    assert not (tmp_path / "ran").exists()


def test_oversized_diagram_raises_limit_error(monkeypatch):
    monkeypatch.setattr("logicrec.inference.circuits.conjunctions.MAX_SIZE", 1000)
    text = "i(X) :- between(1,12,X). 0.5::r(X) :- i(X). 0.5::s(X,Y) :- i(X), i(Y). 0.5::u(X) :- i(X)."
    with pytest.raises(LimitError, match="more than 1,000 nodes"):
        NeuralProgram(text)("r(_X), s(_X,_Y), u(_Y)")


def test_endless_grounding_stops_at_the_budget():
    program = NeuralProgram("0.5::p. up(N) :- p, M is N+1, up(M).", budget=0.2)
    with pytest.raises(LimitError, match=r"up.0.: grounding did not finish within the budget of 0\.2 seconds"):
        program("up(0)")
    assert program("p").item() == 0.5


@pytest.mark.parametrize("titles", [["1984", "Dune"], ["1984", "2001"], [["1984", "Dune"], ["7"]]])
def test_numeric_strings_reach_networks_as_strings(titles):
    received = []

    def record_inputs(texts, years):
        received.extend([texts, years.tolist()])
        return torch.full((len(texts),), 0.5)

    NeuralProgram("nn(reader,[T,Y]) :: good(T,Y).", {"reader": record_inputs})("good(T,Y)", T=titles, Y=[1949, 1965])
    assert received == [titles, [1949, 1965]]
