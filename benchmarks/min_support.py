"""What `learn --min-support K` costs in NDCG@10 over the whole catalogue."""

import argparse
import tempfile
from pathlib import Path

from ranking import format_ndcg, recommend_all, run_logicrec
from ranking_data import add_arguments, list_data_sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--supports", type=int, nargs="+", default=[1, 2, 5], metavar="K")
    arguments = parser.parse_args()
    for name, data in list_data_sets(arguments).items():
        with tempfile.TemporaryDirectory() as scratch:
            directory, files = Path(scratch), {"ratings": data.ratings, "items": data.items}
            tables = [f"--{kind}={domain}={path}" for kind, paths in files.items() for domain, path in paths.items()]
            run_logicrec("import", *tables, *([f"--users={data.users}"] if data.users else []), "-o", directory / "kb")
            for support in arguments.supports:
                run_logicrec(
                    "learn",
                    "--as-of=last-event",
                    directory / "kb" / "settings.pl",
                    "--min-support",
                    support,
                    "-o",
                    directory / "model",
                )
                lists = recommend_all(directory / "model")
                for label, (domain, test) in data.tests.items():
                    ndcg = format_ndcg(lists[lists.domain == domain], test)
                    print(f"{f'{name} {label}':28} K = {support:<4}{ndcg}", flush=True)


if __name__ == "__main__":
    main()
