"""Learning a rare target: AUC, average precision and time on UW-CSE's "who advises whom".

    python benchmarks/likelihood.py --data DIR [--cross-validate K] [--objective accuracy]

DIR holds fold 1 of UW-CSE as ProbLog: train.pl.gz with the modes, test_facts.pl.gz and test_examples.pl.gz.
`logicrec learn` runs as a fresh process. Its printed theory and the test facts are then answered by `logicrec query`
and by stock ProbLog, and scikit-learn scores ProbLog's answers. With --cross-validate, only the training fold is read.
"""

import argparse
import gzip
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from problog import get_evaluatable
from problog.program import PrologString
from sklearn.metrics import average_precision_score, roc_auc_score


def run_logicrec(*arguments: object) -> str:
    """Return the standard output of `logicrec` with `arguments`."""
    command = [sys.executable, "-m", "logicrec", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure_test_fold(data_directory: Path, objective: str) -> None:
    """Learn from the training fold, and print the theory, the time and the metrics on the test fold."""
    start = time.perf_counter()
    theory = run_logicrec("learn", data_directory / "train.pl.gz", "--objective", objective)
    wall_seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    facts, examples = (
        gzip.decompress((data_directory / f"test_{part}.pl.gz").read_bytes()).decode() for part in ("facts", "examples")
    )
    labels = {atom: not prefix for prefix, atom in re.findall(r"(?m)^(0\.0::)?(advisedby\(.*\))\.", examples)}
    program = "\n".join([theory, facts, *(f"query({atom})." for atom in labels)])
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "program.pl").write_text(program)
        answers = json.loads(run_logicrec("query", path, "--format", "json"))
    expected = {str(atom): p for atom, p in get_evaluatable().create_from(PrologString(program)).evaluate().items()}
    # Rounding keeps ties, which floating-point error would otherwise break.
    arguments = list(labels.values()), [round(expected[atom], 12) for atom in labels]
    print(theory)
    print(f"AUC {roc_auc_score(*arguments):.4f}, average precision {average_precision_score(*arguments):.4f}")
    print(
        f"learn: {wall_seconds:.1f} s wall, {usage.ru_utime + usage.ru_stime:.1f} s CPU, {usage.ru_maxrss / 1e3:.0f} MB"
    )
    print(f"largest difference of query from ProbLog: {max(abs(answers[a] - expected[a]) for a in labels):.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--cross-validate", type=int, metavar="K")
    parser.add_argument("--objective", choices=["likelihood", "accuracy"], default="likelihood")
    options = parser.parse_args()
    if options.cross_validate:
        flags = "--objective", options.objective, "--cross-validate", options.cross_validate
        print(run_logicrec("evaluate", options.data / "train.pl.gz", *flags))
    else:
        measure_test_fold(options.data, options.objective)


if __name__ == "__main__":
    main()
