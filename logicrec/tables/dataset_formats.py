"""Recognizing the layouts of MovieLens and Amazon files, which have no header or many irrelevant fields."""

import html
import re
from dataclasses import replace
from typing import Any

from logicrec.tables.headers import normalize_name
from logicrec.tables.table import Table, make_string_array

_MOVIELENS_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *("Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western"),
)
# What the codes in the users.dat of MovieLens 1M stand for. Occupation 0 is "other or not specified".
_MOVIELENS_AGES = {
    **{"1": "under 18", "18": "18 to 24", "25": "25 to 34", "35": "35 to 44"},
    **{"45": "45 to 49", "50": "50 to 55", "56": "56 and over"},
}
_MOVIELENS_OCCUPATIONS = (
    *("not specified", "academic/educator", "artist", "clerical/admin", "college/grad student", "customer service"),
    *("doctor/health care", "executive/managerial", "farmer", "homemaker", "K-12 student", "lawyer", "programmer"),
    *("retired", "sales/marketing", "scientist", "self-employed", "technician/engineer", "tradesman/craftsman"),
    *("unemployed", "writer"),
)
_AMAZON_REVIEW_FIELDS = (
    "reviewerID",
    "user_id",
    "asin",
    "parent_asin",
    "overall",
    "rating",
    "unixReviewTime",
    "timestamp",
)
_AMAZON_ITEM_FIELDS = ("asin", "parent_asin", "title", "brand", "store", "price")
_AMAZON_MARKER_FIELDS = frozenset(
    {"reviewerID", "verified_purchase", "related", "salesRank", "imUrl", "categories", "also_buy", "main_cat", "images"}
)


def select_amazon_fields(record: dict[str, Any], requested_names: set[str]) -> dict[str, Any]:
    """Reduce an Amazon review or product (2014, 2018 or 2023) to the fields that rules use, plus `requested_names`.

    Any other `record` is returned unchanged.
    """
    if not ("asin" in record or "parent_asin" in record) or _AMAZON_MARKER_FIELDS.isdisjoint(record):
        return record
    is_review = "reviewerID" in record or "user_id" in record
    default_names = _AMAZON_REVIEW_FIELDS if is_review else _AMAZON_ITEM_FIELDS
    fields = {
        name: value
        for name, value in record.items()
        if name in default_names or (requested_names and normalize_name(str(name)) in requested_names)
    }
    if is_review:
        return fields
    if isinstance(fields.get("title"), str):
        fields["title"] = html.unescape(fields["title"])
    if not re.fullmatch(r"\$?[\d,.]+", str(fields.get("price", "0"))):
        del fields["price"]  # The files of 2018 often have an HTML fragment here.
    author = record.get("author")
    fields |= {"author": author.get("name")} if isinstance(author, dict) else {}
    return fields | {"category": record.get("categories") or record.get("category") or record.get("main_category")}


def _column_matches(table: Table, column: int, pattern: str) -> bool:
    """Return whether the first 200 cells of `column` all match the regular expression `pattern`."""
    return all(re.fullmatch(pattern, text) for text in table.columns[column][:200].to_pylist())


def is_amazon_2018_ratings(table: Table) -> bool:
    """Return whether a headerless `table` has Amazon's layout of 2018, in which the product precedes the reviewer."""
    return (
        len(table.names) == 4
        and _column_matches(table, 0, r"B[0-9A-Z]{9}|\d{9}[\dX]")
        and _column_matches(table, 1, r"A[0-9A-Z]{7,}")
    )


def name_movielens_columns(table: Table, is_user_table: bool, separator: str) -> Table | None:
    """Return a headerless `u.item`, `u.user`, `movies.dat` or `users.dat` with named, decoded columns, or else `None`.

    The layout is recognized by the contents. `separator` joins the genres of one film.
    """
    width = len(table.names)
    if width < 3 or not _column_matches(table, 0, r"\d+"):
        return None
    if is_user_table and width == 5 and _column_matches(table, 2, "[MF]"):
        return replace(table, names=["id", "age", "gender", "occupation", "zip"])
    if is_user_table and width == 5 and _column_matches(table, 1, "[MF]"):
        ages = [_MOVIELENS_AGES.get(code, code) for code in table.get_texts(2)]
        by_code = {str(code): name for code, name in enumerate(_MOVIELENS_OCCUPATIONS)}
        occupations = [by_code.get(code, code) for code in table.get_texts(3)]
        columns = [*table.columns[:2], make_string_array(ages), make_string_array(occupations), table.columns[4]]
        return replace(table, names=["id", "gender", "age", "occupation", "zip"], columns=columns)
    if not is_user_table and width == 3 and _column_matches(table, 1, r".*\(\d{4}\)"):
        return replace(table, names=["id", "title", "genre"])
    if (
        not is_user_table
        and width == 5 + len(_MOVIELENS_GENRES)
        and all(_column_matches(table, index, "[01]") for index in range(5, width))
    ):
        flags = zip(*(table.get_texts(index) for index in range(5, width)), strict=True)
        genres = [
            separator.join(g for g, flag in zip(_MOVIELENS_GENRES, row, strict=True) if flag == "1") for row in flags
        ]
        years = [date[-4:] for date in table.get_texts(2)]
        columns = [*table.columns[:2], make_string_array(years), make_string_array(genres)]
        return replace(table, names=["id", "title", "year", "genre"], columns=columns)
    return None
