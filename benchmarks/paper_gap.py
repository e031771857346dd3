"""What separates `--preset paper` from the published NLQ4Rec on MovieLens 100K, tested one change at a time.

    python benchmarks/paper_gap.py RATINGS.csv [--seeds 3] [--only NAME ...] [--jobs 16] [--device cuda]

Each variant changes one thing that the paper leaves open, or in which the public code of NCR (Neural Collaborative
Reasoning), whose protocol the paper follows, differs from ours. Names joined by + combine variants. The columns are
NDCG@10 on validation and on the test, and then on the test with one change of the protocol: ties are won, only users
with five earlier likes count, or no rated item is a negative.
"""

import argparse
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

import logicrec as lr
from logicrec.api.training import build_training_catalog
from logicrec.evaluation.protocols.leave_one_out import (
    MIN_TRAINING_RATINGS,
    NEGATIVE_COUNT,
    compute_paper_metrics,
    split_as_in_paper,
)
from logicrec.neural.concurrency import map_on_device
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.objective import DropoutMasks
from logicrec.neural.query_model.paper_model import PaperNetwork
from logicrec.neural.query_model.paper_objective import PaperObjective
from logicrec.neural.query_model.ranking import HeldOutRanker
from logicrec.neural.query_model.training import Trainer, build_network


class SmallInitialWeights:
    """NCR draws every weight from N(0, 0.01²)."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.01)


class TorchInitialWeights:
    """Torch's own initialisation of linear layers."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()


class SigmoidPrediction:
    """Equation 17 on the similarity of equation 16 itself, not on the argument of its sigmoid."""

    def match_items(self, *arguments):
        return super().match_items(*arguments).sigmoid()


class LayerNorm:
    def encode_terms(self, terms, present):
        for layer in self.attention:
            terms = functional.layer_norm(terms + layer(terms, present), terms.shape[-1:])
        return self.recurrence(terms, present)


class NoResidual:
    def encode_terms(self, terms, present):
        for layer in self.attention:
            terms = layer(terms, present)
        return self.recurrence(terms, present)


class CenteredOutput:
    """The recurrence's output without the offset of equation 14's sigmoid."""

    def encode_terms(self, terms, present):
        return 4 * super().encode_terms(terms, present) - 2


class MatrixFactorization:
    """The paper's baseline BPR-MF, as a control of the protocol: it is published at 0.3599."""

    def solve_formulas(self, terms, present):
        return terms[:, -1].detach()

    def match_items(self, solutions, users, items):
        return (users * items).sum(-1)


class ItemDropout(PaperObjective):
    """Dropout on the vectors of the history's items."""

    def __init__(self, network, events, rate):
        super().__init__(network, events)
        self.shape = self.noise_size, self.config.history
        self.masks = DropoutMasks(rate, 4096, self.config.dimension, torch.float32, self.device)
        self.noise_size *= 1 + self.config.history

    def start_epoch(self, generator):
        self.masks.redraw_masks(generator)
        return super().start_epoch(generator)

    def compute_loss(self, batch, noise):
        masks = self.masks.select_masks(noise[len(batch) :].view(self.shape))
        self.item_masks = functional.pad(masks, (0, 0, 0, 2), value=1.0)
        return super().compute_loss(batch, noise[: len(batch)])

    def gather_items(self, tokens):
        return super().gather_items(tokens) * self.item_masks


def shuffle_equal_times(table, seed):
    """NCR's split orders ratings of the same second otherwise than the file does."""
    return table.sample(frac=1, random_state=seed)


VARIANTS = {
    "preset": {},
    "equal-times": {"table": shuffle_equal_times},
    "history-5": {"settings": {"history": 5}},
    "scale-10": {"settings": {"scale": 10.0}},
    "scale-6": {"settings": {"scale": 6.0}},
    "rate-0.001": {"settings": {"learning_rate": 0.001}},
    "parameter-loss-1.5x": {"settings": {"weight_decay": 1.5e-4}},
    "parameter-loss-128x": {"settings": {"weight_decay": 128e-4}},
    "heads-1": {"settings": {"heads": 1}},
    "averaging": {"settings": {"averaging": 0.2}},
    "small-weights": {"mixin": SmallInitialWeights},
    "torch-weights": {"mixin": TorchInitialWeights},
    "sigmoid": {"mixin": SigmoidPrediction, "settings": {"scale": 10.0}},
    "layer-norm": {"mixin": LayerNorm},
    "no-residual": {"mixin": NoResidual},
    "centered-output": {"mixin": CenteredOutput},
    "dropout-0.2": {"dropout": 0.2},
    "dropout-0.5": {"dropout": 0.5},
    "bpr-mf": {"mixin": MatrixFactorization, "settings": {"dimension": 64, "history": 1, "learning_rate": 0.001}},
}


def draw_unrated_negatives(catalog, held_out, seed):
    rated, generator = catalog.domains[held_out.target].histories, np.random.default_rng(seed)
    pool = np.unique(rated.items)
    histories = (rated.items[rated.offsets[user] : rated.offsets[user + 1]] for user in held_out.queries.users)
    return np.array(
        [generator.choice(np.setdiff1d(pool, items), NEGATIVE_COUNT, replace=False) for items in histories], np.int64
    )


def compute_ndcg(network, held_out, wins_ties=False):
    def compute_item_ranks(item_scores, scores):
        return 1 + (scores > item_scores).sum(1) if wins_ties else (scores >= item_scores).sum(1)

    return compute_paper_metrics(
        torch.cat(HeldOutRanker(network, [held_out]).map_scores(compute_item_ranks)).cpu().numpy()
    )["N@10"]


@cache
def load_split(path, transform, seed):
    table = pd.read_csv(path)
    catalog, _ = build_training_catalog(
        lr.KnowledgeBase.from_frames({"item": transform(table, seed) if transform else table}), None
    )
    split = split_as_in_paper(catalog, "item", seed)
    return catalog, split, replace(split.test, negatives=draw_unrated_negatives(catalog, split.test, seed))


def select_ncr_users(catalog, test):
    """NCR keeps each user's first five likes in training, where the paper says the first five ratings."""
    earlier = test.queries.histories[test.target]
    like_counts = np.bincount(earlier.history_indices[catalog.is_liked(earlier)], minlength=len(test))
    return test.select_rows(np.flatnonzero(like_counts >= MIN_TRAINING_RATINGS))


def prepare_run(name, seed, arguments):
    """Return a function that trains and tests one variant."""
    parts = [VARIANTS[part] for part in name.split("+")]
    changes = {key: value for part in parts for key, value in part.items()}
    settings = {key: value for part in parts for key, value in part.get("settings", {}).items()}
    network_type = type("Variant", (*(part["mixin"] for part in parts if "mixin" in part), PaperNetwork), {})
    catalog, split, unrated_test = load_split(arguments.ratings, changes.get("table"), seed)
    config = create_config("paper", seed=seed, min_support=1, epochs=arguments.epochs, **settings)

    class VariantTrainer(Trainer):
        def create_network(self, vocabulary):
            return build_network(config, vocabulary, network_type)

        def create_objective(self):
            if "dropout" in changes:
                return ItemDropout(self.network, self.events, changes["dropout"])
            return super().create_objective()

    def run_variant():
        job = TrainingJob(split.train, ["item"], config, [split.validation], arguments.device, arguments.time_limit)
        network, record = VariantTrainer(job).train_network()
        result = {
            "variant": name,
            "validation": record.epochs[record.best_epoch - 1]["ndcg@10"],
            "test": compute_ndcg(network, split.test),
            "ties won": compute_ndcg(network, split.test, wins_ties=True),
            "five likes": compute_ndcg(network, select_ncr_users(catalog, split.test)),
            "unrated negatives": compute_ndcg(network, unrated_test),
            "best epoch": record.best_epoch,
            "epochs": len(record.epochs),
            "cut short": record.stopped != "validation",
        }
        if arguments.log:
            with open(arguments.log, "a") as log:
                print(json.dumps(result | {"seed": seed, "curve": record.epochs}), file=log)
        return result

    return run_variant


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ratings")
    parser.add_argument("--only", nargs="+", default=list(VARIANTS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--time-limit", type=float, help="seconds for each run")
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--log", help="a file to which each run is appended as JSON, with its learning curve")
    arguments = parser.parse_args()
    runs = [prepare_run(name, seed, arguments) for name in arguments.only for seed in range(arguments.seeds)]
    results = pd.DataFrame(map_on_device(lambda run: run(), runs, arguments.device, arguments.jobs))
    print(results.groupby("variant", sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
