"""Check random interleavings of import, learn, update, forget, steer, save and kills against a reference model.

    python -m benchmarks.interleavings [--count 1000] [--operations 10] [--first-seed 0]

Each interleaving has its own seed and small generated data. After every write, each directory must hold exactly the
acknowledged changes, and no file may hold an erased id. The exit status is 1 if any interleaving fails.
"""

import argparse
import gc
import sys
import traceback
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.editing.interleavings import run_interleaving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000, help="the number of interleavings")
    parser.add_argument("--operations", type=int, default=10, help="the number of random operations in each")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    counts, failed_seeds = Counter[str](), []
    for seed in range(options.first_seed, options.first_seed + options.count):
        with TemporaryDirectory() as root:
            try:
                counts += run_interleaving(Path(root), seed, options.operations)
            except Exception:
                failed_seeds.append(seed)
                print(f"Seed {seed} failed:\n{traceback.format_exc(-4)}", file=sys.stderr)
        if seed == options.first_seed:
            gc.freeze()  # Learning runs the collector, which would otherwise traverse the loaded libraries.
        if (seed + 1) % 50 == 0:
            print(f"Finished seed {seed}", file=sys.stderr)
    for name, count in sorted(counts.items()):
        print(f"{name:22}{count:8,}")
    print(f"{options.count:,} interleavings, {len(failed_seeds)} failed", *failed_seeds)
    sys.exit(bool(failed_seeds))


if __name__ == "__main__":
    main()
