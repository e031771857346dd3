"""The default neural model on one GPU, beside the SASRec of gpu_sasrec.py.

    python benchmarks/gpu_training.py beauty --data DIR [--seeds 3]
    python benchmarks/gpu_training.py parity --data DIR [--seeds 3]
    python benchmarks/gpu_training.py scale [--ratings 20M]

beauty  Training events a second, and the time to SASRec's best test NDCG@10. DIR is as for neural_quality.py.
        Neither side reads attributes, applies a minimum support, or is timed while it is tested.
parity  NDCG@10 after training on the GPU and on the CPU, and their scores from equal weights.
scale   On generated ratings in three domains: an epoch, events a second, and the top 10 of every user in every domain.

Both sides have the same dimension, history, number of negatives, and positions in a batch. For events a second, SASRec
gets histories end to end, so it wastes nothing on padding. Times are wall time.
"""

import argparse
import copy
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from generated import DOMAIN_SHARES, generate_tables, parse_size
from gpu_sasrec import SASRecTrainer
from neural_quality import build_test_likes, load_split

import logicrec as lr
from logicrec.api.training import build_training_catalog
from logicrec.model.model import Model
from logicrec.model.neural_scorer import NeuralScorer
from logicrec.neural.query_model.config import create_config
from logicrec.neural.query_model.job import TrainingJob
from logicrec.neural.query_model.ranking import HeldOutRanker, compute_ranks
from logicrec.neural.query_model.training import Trainer

# Learning rate and dropout. The race is against the setting that reaches the highest NDCG@10.
SASREC_SETTINGS = [(0.001, 0.5), (0.003, 0.3), (0.003, 0.5)]


def compute_gains(ranks):
    ranks = ranks.cpu().numpy()
    return (ranks <= 10) / np.log2(ranks + 1)


def get_batch_size(trainer):
    return trainer.objective.start_epoch(trainer.create_generator(0))[0].numel()


def compare_throughput(job, compile_flags):
    """Print the events a second of the last of three epochs, and return the last trained network and its record."""
    for compile_flag in compile_flags:
        trainer = Trainer(replace(job, config=replace(job.config, epochs=3), compile=compile_flag))
        network, record = trainer.train_network()
        vocabulary, batch_size = network.token_index, get_batch_size(trainer)
        peer = SASRecTrainer(trainer.events, vocabulary.start, job.config, batch_size, trainer.device, packed=True)
        peer_rate = peer.events_per_epoch / [peer.train_epoch() for _ in range(3)][-1]
        first, _, last = (epoch["seconds"] for epoch in record.epochs)
        rate = (trainer.events.tokens != vocabulary.start).sum() / last
        print(
            f"compile={compile_flag}, batch {batch_size:,}: first epoch {first:.2f} s, later {last:.3f} s; "
            f"{rate:,.0f} events/s against SASRec's {peer_rate:,.0f}: {rate / peer_rate:.2f}x",
            flush=True,
        )
    return network, record


def race_sasrec(job, test, peer_epochs):
    trainer, curve = Trainer(job), []
    ranker = HeldOutRanker(trainer.average, [test])

    def record_ndcg(network, record):
        network.freeze()
        curve.append((record.epochs[-1]["seconds"], compute_gains(ranker.compute_ranks()).mean()))

    trainer.train_network(record_ndcg)
    seconds, ndcg = np.transpose(curve)
    for settings in SASREC_SETTINGS:
        arguments = trainer.network.token_index.start, job.config, get_batch_size(trainer), trainer.device
        peer = SASRecTrainer(trainer.events, *arguments, *settings)
        rank = peer.prepare_ranking(trainer.events, test)
        peer_seconds, peer_ndcg = np.transpose(
            [(peer.train_epoch(), compute_gains(rank()).mean()) for _ in range(peer_epochs)]
        )
        best = peer_ndcg.argmax()
        peer_time, our_time = peer_seconds.cumsum()[best], seconds.cumsum()[ndcg >= peer_ndcg[best]].min(initial=np.inf)
        print(
            f"seed {job.config.seed}, SASRec with rate and dropout {settings}: best {peer_ndcg[best]:.4f} in epoch "
            f"{best + 1} after {peer_time:.2f} s; logicrec reaches it after {our_time:.2f} s "
            f"({our_time / peer_time:.3f} of the time), and its own best is {ndcg.max():.4f}",
            flush=True,
        )


def compare_with_cpu(kb, test_table, seeds, device):
    for name in (device, "cpu"):
        for seed in range(seeds):
            started = time.perf_counter()
            scorer = lr.train(kb, seed=seed, device=name).scorer
            seconds, test = time.perf_counter() - started, build_test_likes(scorer.catalog, test_table)
            gains = compute_gains(compute_ranks(scorer.network, [test]))
            error = gains.std() / len(gains) ** 0.5
            print(
                f"{name}, seed {seed}: NDCG@10 {gains.mean():.4f} ± {error:.4f}, trained in {seconds:.1f} s", flush=True
            )
    queries, network = test.select_rows(np.arange(2000)).queries, scorer.network
    copies = network, copy.deepcopy(network, {id(network.token_index): network.token_index}).to(device)
    on_cpu, on_gpu = (net.score_items(net.encode_queries(queries, "item"), "item").cpu() for net in copies)
    print(f"scores from equal weights differ by at most {(on_cpu - on_gpu).abs().max():.1e}", flush=True)


def run_beauty(arguments):
    kb, test_table = load_split(arguments.data, attributes=False)
    catalog, targets = build_training_catalog(kb, None)
    job = TrainingJob(catalog, targets, create_config(epochs=30, min_support=1), device=arguments.device)
    compare_throughput(job, [False, True])
    for seed in range(arguments.seeds):
        seeded_job = replace(job, config=replace(job.config, seed=seed))
        race_sasrec(seeded_job, build_test_likes(catalog, test_table), arguments.peer_epochs)


def run_parity(arguments):
    compare_with_cpu(*load_split(arguments.data), arguments.seeds, arguments.device)


def load_generated(rating_count):
    with TemporaryDirectory() as directory:
        generate_tables(rating_count, directory)
        tables = (
            {name: Path(directory, f"{name}_{part}.csv") for name in DOMAIN_SHARES} for part in ("ratings", "items")
        )
        return lr.KnowledgeBase.from_frames(*tables, Path(directory, "users.csv"))


def time_lists(model, **options):
    started = time.perf_counter()
    row_count = sum(len(table) for table in model.recommend_tables(10, **options))
    return row_count // 10, time.perf_counter() - started


def run_scale(arguments):
    kb = load_generated(arguments.ratings)
    catalog, targets = build_training_catalog(kb, None)
    network, record = compare_throughput(
        TrainingJob(catalog, targets, create_config(), device=arguments.device), [False, None]
    )
    model = lr.Recommender(Model(kb, NeuralScorer(network, catalog, tuple(targets), record, {})))
    list_count, seconds = time_lists(model, explain=False)
    print(
        f"{list_count:,} lists for {len(catalog.users):,} users, {network.token_index.start:,} items: {seconds:.2f} s"
    )
    list_count, seconds = time_lists(model, users=catalog.users.texts[:10_000].tolist())
    print(f"{list_count:,} lists with reasons: {seconds:.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"beauty": run_beauty, "parity": run_parity, "scale": run_scale}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--ratings", type=parse_size, default="20M")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-epochs", type=int, default=40)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    if arguments.part != "scale" and not arguments.data:
        parser.error(f"{arguments.part} needs --data")
    if arguments.device == "cuda":
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
