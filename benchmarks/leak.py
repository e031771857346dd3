"""How often a list gives one person away: for an item that only they rated, the first item listed is theirs too.

Usage: python benchmarks/leak.py --data DIR/amazon3 [--model MODEL ...] [--min-support K]

Without --model, two rule models are learned from DOMAIN_train.csv.gz: with DOMAIN_items.csv.gz, and without. A MODEL is
any saved model, of rules or neural, that was made from the same ratings.

Two figures say how many matches attributes and popularity alone explain:
  content   A fixed ranker that reads no link between users: cosine over attributes and title words, times likes^0.25.
  control   The same rule model, recounted after each requested rating is moved to a new user with no other rating.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

import logicrec as lr


def sample_requests(ratings: pd.DataFrame, request_count: int, seed: int) -> pd.DataFrame:
    """Return ratings of items with a single rater, from distinct users who rated other items too."""
    has_single_rater = ratings.groupby("item_id").user_id.transform("nunique") == 1
    has_other_items = ratings.groupby("user_id").item_id.transform("nunique") > 1
    candidates = ratings[has_single_rater & has_other_items].sample(frac=1, random_state=seed)
    return candidates.drop_duplicates("user_id").head(request_count)


def count_matches(first_items: list[str | None], requests: pd.DataFrame, ratings: pd.DataFrame) -> int:
    """Return the number of requests whose first item was rated by the requested item's rater."""
    rated_pairs = set(zip(ratings.user_id, ratings.item_id, strict=True))
    return sum(pair in rated_pairs for pair in zip(requests.user_id, first_items, strict=True))


def get_first_items(model: lr.Recommender, domain: str, requests: pd.DataFrame) -> list[str | None]:
    lists = (model.recommend(history=[item], n=1, target=domain, explain=False) for item in requests.item_id)
    return [items[0].item_id if items else None for items in lists]


def rank_by_content(items: pd.DataFrame, ratings: pd.DataFrame, requests: pd.DataFrame) -> list[str | None]:
    """Return the first item for each request by attributes and popularity. This uses no code of logicrec."""
    items, scores = items.set_index("item_id"), np.full((len(requests), len(items)), 1e-6)
    request_indices = items.index.get_indexer(requests.item_id)
    for name, column in items.reset_index(drop=True).items():
        tokens = column.str.lower().str.findall(r"\w\w+" if name == "title" else r"[^|]+").explode().dropna()
        codes = pd.factorize(tokens)[0]
        matrix = csr_array(
            (np.log(len(items) / np.bincount(codes))[codes], (tokens.index, codes)), (len(items), codes.max() + 1)
        )
        matrix = csr_array(diags_array(1 / np.sqrt(matrix.power(2).sum(axis=1) + 1e-12)) @ matrix)
        scores += (matrix[request_indices] @ matrix.T).toarray()
    like_counts = ratings[ratings.rating >= 4].item_id.value_counts().reindex(items.index, fill_value=0)
    scores *= (1 + like_counts.to_numpy()) ** 0.25
    scores[np.arange(len(requests)), request_indices] = 0
    return items.index[scores.argmax(axis=1)].tolist()


def build_control(model: lr.Recommender, domain: str, requests: pd.DataFrame) -> lr.Recommender:
    """Return `model` with the same rules, over ratings in which nobody rated a requested item and any other."""
    moved = requests.assign(user_id=[f"control_user_{number}" for number in range(len(requests))])
    return model.updated({domain: requests}, retract=True).updated({domain: moved}, refresh=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--domain", default="music")
    parser.add_argument("--model", type=Path, nargs="+", default=[], help="saved models to check")
    parser.add_argument("--min-support", type=int, metavar="K", help="for the models that are learned here")
    parser.add_argument("--requests", type=int, default=200, metavar="N")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    domain = arguments.domain
    ratings_path, items_path = (arguments.data / f"{domain}_{part}.csv.gz" for part in ("train", "items"))
    ratings = pd.read_csv(ratings_path, dtype={"user_id": str, "item_id": str})
    requests = sample_requests(ratings, arguments.requests, arguments.seed)

    def print_matches(label: str, first_items: list[str | None]) -> None:
        print(f"{label:40}{count_matches(first_items, requests, ratings):4} of {len(requests)}", flush=True)

    print_matches("content", rank_by_content(pd.read_csv(items_path, dtype=str), ratings, requests))
    models = {str(path): lr.load(path) for path in arguments.model}
    for label, items in {} if models else {"with attributes": {domain: items_path}, "without attributes": None}.items():
        kb = lr.KnowledgeBase.from_frames({domain: ratings_path}, items)
        models[label] = lr.learn(kb, min_support=arguments.min_support)
    for label, model in models.items():
        print_matches(label, get_first_items(model, domain, requests))
        if model.scorer.kind == "rules":
            print_matches(
                f"{label}, control", get_first_items(build_control(model, domain, requests), domain, requests)
            )


if __name__ == "__main__":
    main()
