"""Training speed of the neural models, in CPU seconds on one thread, with a minimum support of 1 as the peers have.

    python benchmarks/neural_speed.py presets --data DIR [--seeds 3]
    python benchmarks/neural_speed.py sasrec --data DIR --peer-python PYTHON_WITH_RECTOOLS [--seeds 3]
    python benchmarks/neural_speed.py sizes [--seconds 20]

presets  Examples a second, the default model beside the paper's. DIR is as for neural_quality.py.
sasrec   Time to the best test NDCG@10 that RecTools' SASRec reaches. Neither side reads attributes or is timed testing.
         SASRec runs in full precision, so logicrec is timed that way too.
sizes    An epoch on generated ratings with the sizes of Movies & TV and Kindle Store. An epoch that takes longer
         than --seconds is estimated from the share of its batches that ran.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from neural_quality import build_test_likes, find_table, load_split

from logicrec import KnowledgeBase
from logicrec.api.training import build_training_catalog
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.ranking import compute_ranks
from logicrec.neural.query_model.training import Trainer

SIZES = {"Movies & TV": (123_961, 50_053, 1_697_533), "Kindle Store": (68_223, 61_934, 982_619)}


def time_epoch(catalog, preset, limit=None, **settings):
    """The CPU time of an epoch, the share of it that ran, and how many likes it predicts."""
    trainer = Trainer(
        TrainingJob(catalog, ["item"], create_config(preset, epochs=1, min_support=1, **settings), (), "cpu", limit)
    )
    events = trainer.events
    likes = events.liked.sum() - (len(events.offsets) - 1)
    if trainer.config.is_paper:
        likes -= events.liked[events.offsets[:-1][np.diff(events.offsets) > 1] + 1].sum()
    started = time.process_time()
    _, record = trainer.train_network()
    share = record.steps / trainer.updates_per_epoch
    return (time.process_time() - started) / share, share, likes


def compare_presets(arguments):
    catalog, _ = build_training_catalog(load_split(arguments.data)[0], None)
    names = "default", "paper"
    # Matrix kernels are compiled on first use, once for a whole run.
    for preset in names:
        time_epoch(catalog, preset, limit=0.5)
    runs = [[time_epoch(catalog, preset, seed=seed) for preset in names] for seed in range(arguments.seeds)]
    seconds, _, likes = np.mean(runs, axis=0).T
    rates = likes / seconds
    print("preset   CPU s an epoch  likes a second")
    for row in zip(names, seconds, rates, strict=True):
        print("{:8} {:14.2f}  {:14,.0f}".format(*row))
    print(f"ratio {rates[0] / rates[1]:.1f}, not counting the lower ratings that the default also predicts")


def measure_learning_curve(catalog, held_out, **settings):
    """The CPU seconds so far and the NDCG@10 of the held-out likes, after each epoch."""
    curve, started = [], time.process_time()

    def after_epoch(network, _):
        nonlocal started
        paused = time.process_time()
        ranks = compute_ranks(network, [held_out]).numpy()
        curve.append((paused - started, np.mean((ranks <= 10) / np.log2(ranks + 1))))
        started += time.process_time() - paused

    Trainer(
        TrainingJob(catalog, ["item"], create_config(epochs=8, min_support=1, **settings), (), "cpu")
    ).train_network(after_epoch)
    return np.array(curve)


def compare_with_sasrec(arguments):
    files = [find_table(arguments.data, name) for name in ("train", "test")]
    command = [arguments.peer_python, Path(__file__).with_name("neural_sasrec.py"), *files, str(arguments.epochs)]
    kb, test = load_split(arguments.data, attributes=False)
    catalog, _ = build_training_catalog(kb, None)
    held_out, rows = build_test_likes(catalog, test), []
    for seed in range(arguments.seeds):
        output = subprocess.run([*command, str(seed)], stdout=subprocess.PIPE, text=True, check=True).stdout
        curves = {
            "SASRec": np.loadtxt(output.splitlines(), ndmin=2),
            "logicrec": measure_learning_curve(catalog, held_out, seed=seed),
            "logicrec, full precision": measure_learning_curve(catalog, held_out, seed=seed, mixed_precision=False),
        }
        goal = curves["SASRec"][:, 1].max()
        for name, (seconds, ndcg) in ((name, curve.T) for name, curve in curves.items()):
            # A best of many epochs comes late by luck, so the time to nearly that is shown too.
            times = [seconds[ndcg >= share * goal].min(initial=np.inf) for share in (1, 0.95)]
            rows.append((name, seed, *times, ndcg.max(), len(ndcg)))
    table = pd.DataFrame(rows, columns=["model", "seed", "CPU s to SASRec's best", "to 95%", "own best", "epochs"])
    print(table.round(4).to_string(index=False), "\n\nMeans")
    print(table.drop(columns="seed").groupby("model").mean().round(4).to_string())


def time_large_epochs(arguments):
    random = np.random.default_rng(0)
    print("generated data  preset   CPU s an epoch  share run")
    for name, (users, items, count) in SIZES.items():
        # Everyone and everything has five ratings, and the rest are skewed.
        user_ids, item_ids = (
            random.permutation(np.concatenate([np.tile(np.arange(n), 5), n * random.random(count - 5 * n) ** 3]))
            for n in (users, items)
        )
        stars = random.choice([1, 2, 3, 4, 5], count, p=[0.05, 0.05, 0.12, 0.24, 0.54])
        table = pd.DataFrame({"user_id": user_ids.astype(int), "item_id": item_ids.astype(int), "rating": stars})
        catalog, _ = build_training_catalog(KnowledgeBase.from_frames({"item": table}), None)
        for preset in ("default", "paper"):
            seconds, share, _ = time_epoch(catalog, preset, arguments.seconds)
            print(f"{name:15} {preset:8} {seconds:14.0f}  {share:9.0%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["presets", "sasrec", "sizes"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--epochs", type=int, default=50, help="of SASRec")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    if arguments.part != "sizes" and not arguments.data:
        parser.error(f"{arguments.part} needs --data")
    torch.set_num_threads(1)
    # The first optimizer of a process imports much of torch.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    {"presets": compare_presets, "sasrec": compare_with_sasrec, "sizes": time_large_epochs}[arguments.part](arguments)


if __name__ == "__main__":
    main()
