"""Layouts, numbers and options of the tables that `csv_load` reads."""

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.tables.csv_load import read_columns

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"a","b"\n"x" ,"y"\n', [["x"], ["y"]]),
        ('"a" ;"b" \r\n "x"\t; "y"  \r\n', [["x"], ["y"]]),
        ('a\tb\tc\n"x" \t\t"y" ', [["x"], ["''"], ["y"]]),
        ('a,b\n"say ""x"" ,y" ,12" vinyl \n', [["'say \"x\" ,y'"], ["'12\" vinyl'"]]),
        ("a\n0.30000000000000004\n", [["0.3"]]),
        ('a,b\n"x" z,y\n', [["'\"x\" z'"], ["y"]]),
        ("genres\na|b\nc;d\n", [["'a|b'", "'c;d'"]]),
        ("full name\nAnn Lee\n", [["'Ann Lee'"]]),
        (",a\n0,x\n", [["0"], ["x"]]),
        ("a,b\nx,y\nuser,item\n", [["x", "user"], ["y", "item"]]),
        ('a,b\nx,9.99\ny,"1,250.5"\nz,n/a\n', [["x", "y", "z"], ["9.99", "1250.5", "'n/a'"]]),
        ("a;b\nx;9,99\ny;1.250\n", [["x", "y"], ["9.99", "1250.0"]]),
        ("item_id\n1.1\n1.10\n", [["'1.1'", "'1.10'"]]),
    ],
)
def test_cells_become_constants(text, expected, tmp_path):
    (tmp_path / "table.csv").write_bytes(text.encode())
    assert read_columns(tmp_path / "table.csv") == expected


def test_an_unclosed_quote_is_rejected_with_the_option_that_reads_it(tmp_path):
    (tmp_path / "table.csv").write_text('a,b\n"x ,y\n')
    with pytest.raises(InputError, match=r"table.csv:2: the quote .* is never closed.* option quoting\('none'\)"):
        read_columns(tmp_path / "table.csv")
    assert read_columns(tmp_path / "table.csv", quoting="none") == [["'\"x'"], ["y"]]


@pytest.mark.parametrize(
    "text",
    [
        "Stock list\n\nshelf,n\nx,2\ny,3\n",
        "Stock, January\n\nshelf;n\nx;2\ny;3\n",
        "Stock list,\n,\nshelf,n\nx,2\ny,3\n",
        "# exported\nshelf\tn\nx\t2\ny\t3\n",
        "shelf,n\nx,2\nshelf,n\ny,3\n",
        "shelf,n\nx,2\ny,3\nTotal,5\n",
    ],
)
def test_titles_totals_and_repeated_headers_are_not_facts(text, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.warns(LogicrecWarning, match="table.csv: skipped"):
        assert read_columns(tmp_path / "table.csv") == [["x", "y"], ["2", "3"]]


def test_decimals_that_stay_text_are_reported(tmp_path):
    (tmp_path / "table.csv").write_text("price\n9.99\nabout 5\n12.5\n")
    with pytest.warns(LogicrecWarning, match="column 'price' holds 'about 5', so its decimals are loaded as text"):
        assert read_columns(tmp_path / "table.csv") == [["'9.99'", "'about 5'", "'12.5'"]]


def run_directive(directory, arguments):
    (directory / "main.pl").write_text(f":- csv_load({arguments}).\nquery(stock(_,_)).\n")
    return sorted(map(str, lr.query(lr.KnowledgeBase.load(directory / "main.pl"))))


def test_directive_reads_file_sets_with_options(tmp_path):
    (tmp_path / "days").mkdir()
    (tmp_path / "days/1.csv").write_bytes("sku,n\nчай,2\n".encode("cp1251"))
    pd.DataFrame({"N": [3], "SKU": ["007"]}).to_parquet(tmp_path / "days/2.parquet")
    expected = ["stock('007',3)", "stock('чай',2)"]
    assert run_directive(tmp_path, "days, stock, [encoding(cp1251)]") == expected
    (tmp_path / "days/3.csv").write_text("note,n,sku\nx,4,tea\n")
    options = "[encoding(cp1251), columns([sku,n])]"
    assert run_directive(tmp_path, f"'days/*', stock, {options}") == [*expected, "stock(tea,4)"]
    assert run_directive(tmp_path, "'days/3.csv', stock, [header(false), ignore(1)]") == [
        "stock(4,tea)",
        "stock(n,sku)",
    ]
    for arguments, message in [
        ("days, stock", r"1.csv:2: .* csv_load's option encoding\('windows-1251'\)"),
        ("days, stock, [encoding(cp1251)]", r"3.csv: the columns differ .* columns\("),
        ("days, stock, [colums([sku])]", "main.pl:1: csv_load has no option colums; did you mean columns"),
        ("days, stock, header", "main.pl:1: csv_load expects a list of options"),
    ]:
        with pytest.raises(InputError, match=message):
            run_directive(tmp_path, arguments)
