"""Time loading generated ratings as facts, beside stock ProbLog on the same file.

    python benchmarks/loading.py [--facts 1000000] [--problog-facts 100000]

Each reader runs in a process of its own, and the time is CPU time after its imports. ProbLog's is for parsing the
file into its clause database, which is what it needs before a first query.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LAYOUTS = {
    "ratings": lambda p, u, i, t, d: f"{p}::likeMusic(u{u},i{i}).\n",
    "mixed, quoted, timed": lambda p, u, i, t, d: (
        f"{p}::like{'Music' if d else 'Film'}(u{u}, 'B{i:09}').\n" if t % 2 else f"ratedAt(u{u}, 'B{i:09}', {t}).\n"
    ),
}


def generate_facts(path: Path, layout: str, facts: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        for start in range(0, facts, 100_000):
            rows = np.arange(start, min(start + 100_000, facts))
            columns = (
                random.integers(1, 6, len(rows)) / 5,
                rows // 20,
                (random.random(len(rows)) ** 3 * 10_000).astype(int) * 20 + rows % 20,
                random.integers(10**9, 2 * 10**9, len(rows)),
                random.integers(0, 2, len(rows)),
            )
            file.writelines(map(LAYOUTS[layout], *(column.tolist() for column in columns)))


def load_in_process(reader: str, path: str) -> None:
    from problog.engine import DefaultEngine
    from problog.program import PrologFile

    import logicrec.data.loader  # noqa: F401
    from logicrec import KnowledgeBase

    start = time.process_time()
    loaded = KnowledgeBase.load(path) if reader == "logicrec" else DefaultEngine().prepare(PrologFile(path))
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps([seconds, peak]))
    del loaded


def measure_reader(reader: str, path: Path) -> tuple[float, float]:
    output = subprocess.run([sys.executable, __file__, "--run", reader, str(path)], check=True, stdout=subprocess.PIPE)
    seconds, peak = json.loads(output.stdout)
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--facts", type=int, default=1_000_000)
    parser.add_argument("--problog-facts", type=int, help="give ProbLog a smaller file and compare rates; 0 skips it")
    parser.add_argument("--layout", choices=LAYOUTS, help="run only this kind of file")
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        load_in_process(*options.run)
        return
    sizes = {"problog": options.facts if options.problog_facts is None else options.problog_facts}
    sizes["logicrec"] = options.facts
    print(f"{'file':22}{'reader':10}{'facts':>12}{'CPU s':>9}{'peak MB':>9}{'facts/s':>12}{'speed-up':>10}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "facts.pl")
        for layout in [options.layout] if options.layout else LAYOUTS:
            rates = {}
            for reader, facts in sizes.items():
                if facts:
                    generate_facts(path, layout, facts)
                    seconds, peak = measure_reader(reader, path)
                    rates[reader] = rate = facts / seconds
                    ratio = f"{rate / rates['problog']:.0f}x" if "problog" in rates else ""
                    print(f"{layout:22}{reader:10}{facts:12,}{seconds:9.2f}{peak:9.0f}{rate:12,.0f}{ratio:>10}")


if __name__ == "__main__":
    main()
