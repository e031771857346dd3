"""Time training on sums of handwritten digits, beside DeepProbLog with its cache on.

    pip install --no-deps deepproblog pillow
    python benchmarks/neural_predicates.py [--digits 1 2] [--steps 100] [--peer-steps 100 2]

Both train the same network from the same weights on the same batches of 64, with one thread. The images are the
8 x 8 digits that scikit-learn ships. Times are CPU times. Each system first compiles the queries that it will meet,
which is timed apart, so that the rate is that of a warm cache. A step includes the network and the optimiser.
"""

import argparse
import copy
import time
import warnings
from importlib.util import find_spec

import torch
from sklearn.datasets import load_digits
from torch import nn

from logicrec import NeuralProgram

PROGRAM = """
nn(reader,[X],Y,[0,1,2,3,4,5,6,7,8,9]) :: digit(X,Y).
value([],N,N).
value([X|Xs],Before,N) :- digit(X,D), Next is 10*Before+D, value(Xs,Next,N).
sum1(A,B,S) :- digit(A,M), digit(B,N), S is M+N.
sum2(A,B,C,D,S) :- value([A,B],0,M), value([C,D],0,N), S is M+N.
"""
BATCH, TRAINING_IMAGES, LEARNING_RATE = 64, 1400, 0.01


def prepare_logicrec(network, images, batches, digits):
    """Compile, and return a function that takes one step."""
    program = NeuralProgram(PROGRAM, {"reader": network})
    optimiser = torch.optim.Adam(program.parameters(), LEARNING_RATE)
    names = "ABCD"[: 2 * digits]
    query = f"sum{digits}({','.join(names)},S)"

    def compute_loss(chosen, sums):
        return program.loss(query, S=sums, **dict(zip(names, images[chosen], strict=True)))

    def take_step(number):
        optimiser.zero_grad()
        compute_loss(*batches[number]).backward()
        optimiser.step()

    compute_loss(*batches[0])
    return take_step


def prepare_deepproblog(network, images, batches, digits):
    from deepproblog.engines import ExactEngine
    from deepproblog.model import Model
    from deepproblog.network import Network
    from deepproblog.query import Query
    from deepproblog.train import TrainObject
    from problog.logic import Constant, Term

    class Images:
        def __getitem__(self, key):
            return images[int(key[0])]

    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    model = Model(PROGRAM, [Network(network, "reader", optimiser, batching=True)], load=False)
    model.set_engine(ExactEngine(model), cache=True)
    model.add_tensor_source("train", Images())
    trainer, names = TrainObject(model), [Term(f"p{i}") for i in range(2 * digits)]

    def build_query(chosen, total):
        tensors = [Term("tensor", Term("train", Constant(image))) for image in chosen]
        return Query(Term(f"sum{digits}", *names, Constant(total)), dict(zip(names, tensors, strict=True)))

    queries = [list(map(build_query, chosen.T.tolist(), sums.tolist())) for chosen, sums in batches]

    def take_step(number):
        model.optimizer.zero_grad()
        trainer.get_loss(queries[number], model.solver.semiring.cross_entropy)
        model.optimizer.step()

    for batch in queries:
        for one in batch:
            model.solver.cache.get(one)
    return take_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--digits", type=int, nargs="+", choices=(1, 2), default=[1, 2], help="digits in a number")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument(
        "--peer-steps",
        type=int,
        nargs=2,
        default=[100, 2],
        help="DeepProbLog's steps for one digit and for two, where compiling each new sum takes it about a second",
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="deepproblog")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    pixels, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels))
    images, labels = torch.tensor(pixels / 8 - 0.6, dtype=torch.float32)[order], torch.tensor(labels)[order]
    untrained = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10), nn.Softmax(-1))
    torch.optim.Adam(copy.deepcopy(untrained).parameters()).step()  # The first optimiser imports much of torch.
    has_peer = find_spec("deepproblog") is not None

    print(f"{'digits':>6}  {'system':12}{'steps':>6}{'compile s':>11}{'pairs/s':>10}{'digit accuracy':>16}")
    for digits in options.digits:
        peer_steps = options.peer_steps[digits - 1] if has_peer else 0
        digit_weights = 10 ** torch.arange(digits).flip(0).repeat(2)
        generator = torch.Generator().manual_seed(digits)
        shape = (max(options.steps, peer_steps), 2 * digits, BATCH)
        batches = [(c, digit_weights @ labels[c]) for c in torch.randint(TRAINING_IMAGES, shape, generator=generator)]
        runs = [("logicrec", prepare_logicrec, steps) for steps in dict.fromkeys([options.steps, peer_steps]) if steps]
        runs += [("DeepProbLog", prepare_deepproblog, peer_steps)] if peer_steps else []
        rates, weights = [], []
        for name, prepare, steps in runs:
            network, start = copy.deepcopy(untrained), time.process_time()
            step = prepare(network, images, batches[:steps], digits)
            compiled = time.process_time()
            for number in range(steps):
                step(number)
            rates.append(steps * BATCH / (time.process_time() - compiled))
            weights.append(nn.utils.parameters_to_vector(network.parameters()).detach())
            accuracy = (network(images).argmax(1) == labels)[TRAINING_IMAGES:].float().mean()
            print(
                f"{digits:6}  {name:12}{steps:6}{compiled - start:11.2f}{rates[-1]:10,.0f}{accuracy:16.1%}", flush=True
            )
        if peer_steps:
            gap = (weights[-2] - weights[-1]).abs().mean()
            ratio = rates[0] / rates[-1]
            print(f"{'':8}{ratio:,.0f} times the rate; after equal steps, weights differ by {gap:.1e} on average")
    if not has_peer:
        print("DeepProbLog is not installed, so there is nothing to compare with.")


if __name__ == "__main__":
    main()
