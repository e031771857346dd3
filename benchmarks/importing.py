"""Time `logicrec import` on a generated table, beside `pandas.read_csv` on the same file.

    python benchmarks/importing.py [--ratings COUNT] [--ids numbers|text] [--layout ratings|events|orders] [--runs 5]

`events` has views, carts, purchases in orders (8% of the rows) and returns. `orders` has only order lines and returns.
Every run is a fresh process. "call" leaves out the start of Python and the imports, on both sides.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GENERATE = """
import sys, numpy as np, pandas as pd
path, count, ids, layout = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4]
random = np.random.default_rng(0)
users = np.sort(random.integers(1, count // 150 + 2, count))
items = (60_000 * random.random(count) ** 2).astype(int) + 1
columns = {"rating": random.integers(1, 11, count) / 2, "timestamp": random.integers(800_000_000, 1_700_000_000, count)}
if layout != "ratings":
    # A visit has about four rows of one type. Each twentieth visit with a purchase is followed by one return.
    is_first = (random.random(count) < 0.25) | (np.diff(users, prepend=0) > 0)
    visits = np.cumsum(is_first) - 1
    shares = [0.8, 0.12, 0.08] if layout == "events" else [0, 0, 1]
    types = random.choice(3, visits[-1] + 1, p=shares)[visits]
    times = random.integers(1_600_000_000, 1_700_000_000, visits[-1] + 1)[visits]
    returns = np.flatnonzero(is_first[1:] & (types[:-1] == 2) & (random.random(count - 1) < 0.05)) + 1
    types[returns], users[returns], items[returns] = 3, users[returns - 1], items[returns - 1]
    times[returns], visits[returns] = times[returns - 1] + 500_000, visits[returns - 1]
    columns = {
        "event": pd.Categorical.from_codes(types, ["view", "cart", "purchase", "return"]),
        "timestamp": times,
        "order_id": pd.Series(visits + 1, dtype="Int64").where(types >= 2),
        "quantity": pd.Series(random.integers(1, 4, count), dtype="Int64").where(types >= 2),
    }
pd.DataFrame({
    "userId": users if ids == "numbers" else pd.Series(users * 7_919).map("A{:012X}".format),
    "movieId": items if ids == "numbers" else pd.Series(items).map("B{:09d}".format),
    **columns,
}).to_csv(path, index=False)
"""
TIMED = "import sys, time\n{}\nwall, cpu = time.perf_counter(), time.process_time()\n{}\n"
TIMED += "print(time.perf_counter() - wall, time.process_time() - cpu)"
READ_CSV = TIMED.format("import pandas", "pandas.read_csv(sys.argv[1])")
IMPORT = TIMED.format("from logicrec import import_tables", "import_tables({'movie': sys.argv[1]}, output=sys.argv[2])")


def run_process(*arguments):
    """The process's wall time, CPU time and peak memory in MB, and what it printed."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return (time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes), output


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ratings", type=int, default=1_000_000)
    parser.add_argument("--ids", choices=["numbers", "text"], default="numbers")
    parser.add_argument("--layout", choices=["ratings", "events", "orders"], default="ratings")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        table = str(Path(directory) / "ratings.csv")
        run_process("-c", GENERATE, table, str(arguments.ratings), arguments.ids, arguments.layout)
        print(
            f"{arguments.ratings:,} generated rows of {arguments.layout}, {os.path.getsize(table) / 1e6:.0f} MB; best"
            f" of {arguments.runs}"
        )
        for _ in range(arguments.runs):
            with tempfile.TemporaryDirectory(dir=directory) as output:
                usage, printed = run_process("-c", READ_CSV, table)
                results.setdefault("pandas.read_csv, call", []).append((*map(float, printed.split()), usage[2]))
                results.setdefault("pandas.read_csv, process", []).append(usage)
                usage, printed = run_process("-c", IMPORT, table, f"{output}/a")
                results.setdefault("import_tables, call", []).append((*map(float, printed.split()[-2:]), usage[2]))
                usage, _ = run_process("-m", "logicrec", "import", "--ratings", f"movie={table}", "-o", f"{output}/b")
                results.setdefault("logicrec import, process", []).append(usage)
    best = {name: [min(column) for column in zip(*runs, strict=True)] for name, runs in results.items()}
    base_wall, base_cpu, _ = best["pandas.read_csv, call"]
    print(f"{'':26}{'wall s':>8}{'ratio':>7}{'CPU s':>8}{'ratio':>7}{'peak MB':>9}")
    for name, (wall, cpu, megabytes) in best.items():
        print(f"{name:26}{wall:8.2f}{wall / base_wall:7.1f}{cpu:8.2f}{cpu / base_cpu:7.1f}{megabytes:9.0f}")


if __name__ == "__main__":
    main()
