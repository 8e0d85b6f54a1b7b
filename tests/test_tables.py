import numpy as np
import openpyxl
import pytest

from fedrock import tables
from fedrock.errors import DataError
from fedrock.tables import read_table, read_tables

NAMES = ["well", "depth", "phi"]
CLEAN = "well,depth,phi\n007,1200.5,0.25\nNA,1201,\nÅ 1,1201.5,-0.125\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": "\n".join('"' + row.replace(";", '","') + '"' for row in SEMICOLONS.split("\n")),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace("well,depth,phi", "WELL , Depth,PHI"),
    "title": "Porosity, by depth\nWell:,7\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "units row": CLEAN.replace("phi\n", "phi\n,m,v/v\n"),
    "units in headings": CLEAN.replace("depth,phi", "depth (m),phi [v/v]"),
    "empty rows": CLEAN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n").replace("phi,", "phi"),
    "null word": CLEAN.replace("1201,", "1201,n/A "),
    "null number": CLEAN.replace("1201,", "1201,-999.25"),
    "thousands": SEMICOLONS.replace("120", "1.20"),
    "end-of-file mark": CLEAN + "\x1a",
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
}
REFUSED = {
    "": "is empty",
    "well,depth,phi\n": "no rows",
    "1,2,3\n4,5,6\n": "no row of column names",
    "well,depth\na,1\n": "no column phi",
    "well,phi,Phi,phi\na,1,2,3\n": "2 columns named phi",
    "well,phi\na,0.2\n\nb,high\n": "line 4, column phi: 'high' is not a number",
    "well,phi\na,0.2\nb,inf\n": "line 3, column phi: 'inf' is not a number",
    'well,phi\na,"1,234"\n': "decimals or thousands",
    "depth;phi\n0,5;1.234\n": "decimals or thousands",
    "well;phi\na;0.5\nb;0,5\n": "line 3, column phi: '0,5' has another decimal mark",
    "well,phi\na,high\nb,0.2\n": "line 2, column phi: 'high'",
    "depth,phi\n#REF!,#DIV/0!\n1,0.2\n": "line 2, column phi: '#DIV/0!'",
    "well,phi\na,0,25\n": "line 2 has more cells",
    "well,phi\n" + "a,1\n" * 300 + "a,1,2,3,4\n": "line 302 has more cells",
    "well,phi\na,0.2\nTotal,0.2\n": "line 3 is a total",
    'well,phi\na,1\n"b,2\n': "quotes",
}


def saved(folder, text):
    path = folder / "my täble.csv"
    path.write_bytes(text.encode())
    return path


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.XLSX")
    return folder / "book.XLSX"


def assert_clean(table):
    assert table.text("well").tolist() == ["007", "NA", "Å 1"]
    assert table.numbers("depth").tolist() == [1200.5, 1201, 1201.5]
    np.testing.assert_array_equal(table.numbers("phi", nulls=[-999.25]), [0.25, np.nan, -0.125])


@pytest.mark.parametrize("form", SAME)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert_clean(read_table(saved(tmp_path, SAME[form]), NAMES))


@pytest.mark.parametrize("form", ["title", "units row", "semicolons and decimal commas"])
def test_the_header_is_found_without_expected_names(tmp_path, form):
    assert_clean(read_table(saved(tmp_path, SAME[form])))


@pytest.mark.parametrize("form", ["units row", "units in headings"])
def test_units_come_from_their_row_or_the_heading(tmp_path, form):
    table = read_table(saved(tmp_path, SAME[form]), NAMES)
    assert [column.unit for column in table.columns] == ["", "m", "v/v"]


@pytest.mark.parametrize(("text", "cause"), REFUSED.items(), ids=REFUSED.values())
def test_a_bad_or_ambiguous_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read_table(saved(tmp_path, text), NAMES).numbers("phi")


def test_bare_numbers_apart_by_spaces_are_read_when_allowed(tmp_path):
    table = read_table(saved(tmp_path, "# track\n 1\t2  -30  0\n5\t6\t7\t8.5\n"), headerless=True)
    assert table.numbers("4").tolist() == [0, 8.5]


def test_a_workbook_is_read_from_the_sheet_that_has_the_names(tmp_path):
    rows = [["Logs"], [], NAMES, ["007", 1200.5, 0.25], ["NA", 1201], ["Å 1", "1201.5", -0.125]]
    assert_clean(read_table(workbook(tmp_path, notes=[["well"], ["see next sheet"]], data=rows), NAMES))


def test_several_sheets_are_several_tables(tmp_path):
    path = workbook(tmp_path, a=[NAMES, ["a", 1, 2]], b=[NAMES, ["b", 3, 4]])
    assert [table.sheet for table in read_tables(path, NAMES)] == ["a", "b"]
    with pytest.raises(DataError, match="several sheets: a, b"):
        read_table(path, NAMES)


@pytest.mark.parametrize(("name", "cause"), [("a.csv", "not UTF-8"), ("a.xlsx", "not a whole Excel")])
def test_other_bytes_are_refused(tmp_path, name, cause):
    (tmp_path / name).write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(DataError, match=cause):
        read_table(tmp_path / name)


@pytest.mark.parametrize("limit", ["MAX_TABLE_BYTES", "MAX_COLUMNS", "MAX_LINE_CHARACTERS"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(DataError, match="limit"):
        read_table(saved(tmp_path, CLEAN))
