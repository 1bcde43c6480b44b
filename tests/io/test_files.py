"""Each way of saving a table gives the numbers of the clean file, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest

import smc
from tests.oracles import reference_file

CLEAN = "date,flow,site\n2020-03-11,1120.5,a\n2020-03-12,,b\n2020-03-13,-963.25,c\n2020-03-16,12100,d\n"
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
DATES = pd.to_datetime(["2020-03-11", "2020-03-12", "2020-03-13", "2020-03-16"])
FLOW = [1120.5, np.nan, -963.25, 12100]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = CLEAN.replace(",,", ",NA,").replace(",", "   ")
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": SPACED,
    "spaces, a title and a footer": f"River Service\n{SPACED}(C) 2015 by the River Service, Aswan\n",
    "a byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "a line break in a cell": CLEAN.replace(",a", ',"north\npier"'),
    "comments": "# flow, by date\n#\n" + CLEAN.replace("2020-03-13", "# repaired\n2020-03-13"),
    "a header in a comment": "# " + CLEAN,
    "a title": "The river, 2020\nStation,Aswan\n\n" + CLEAN,
    "a padded title": "The river,,\n,,\n" + CLEAN,
    "a hint for Excel": "sep=;\n" + EUROPEAN,
    "units": HEADER + "day,m3/s,name\n" + "".join(ROWS),
    "dashes for units": HEADER + "-,-,-\n" + "".join(ROWS),
    "a footer": CLEAN + "\nSource: the River Service\n(4 rows)\n",
    "a padded footer": CLEAN + "Source: the River Service,,\n",
    "a code fence": f"```\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("b\n", "b\n\n,,\n") + ",,\n\n",
    "a repeated header": CLEAN.replace("b\n", "b\n" + HEADER),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "case and stray spaces": CLEAN.replace("date,flow", " DATE , Flow\xa0"),
    "accents": CLEAN.replace("flow", "flöw").replace(",a", ",Assouân"),
    "thousands commas": CLEAN.replace("1120.5", '"1,120.5"').replace("12100", '"12,100"'),
    "thousands points": EUROPEAN.replace("1120", "1.120").replace("12100", "12.100"),
    "thousands spaces": EUROPEAN.replace("1120", "1\u202f120").replace("12100", "12 100"),
    "thousands apostrophes": CLEAN.replace("12100", "12'100"),
    "signs and exponents": CLEAN.replace(",-", ",\N{MINUS SIGN}").replace("12100", "+1.21E+04"),
    "newest first": HEADER + "".join(ROWS[::-1]),
} | {f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "#N/A", "NaN", "null", "-", ".")}


@pytest.fixture
def read(tmp_path):
    def read(text, *names, saved_as="utf-8", **options):
        (path := tmp_path / "table.csv").write_text(text, saved_as, newline="")
        return smc.read_table(path, *names, **options)

    return read


def assert_clean(frame, times=DATES):
    assert list(frame.index) == list(times)
    np.testing.assert_array_equal(frame.select_dtypes("number").squeeze(axis=1), FLOW)


def dated(labels):
    return "date;flow\n" + "".join(f"{label};{flow}\n" for label, flow in zip(labels, FLOW, strict=True))


@pytest.mark.thorough
@pytest.mark.parametrize("names", [("date", ["flow"]), ()], ids=["named", "found"])
@pytest.mark.parametrize("form", FORMS)
def test_forms(read, form, names):
    assert_clean(read(FORMS[form], *names))


@pytest.mark.parametrize(
    "form",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%a %d/%m/%Y"],
)
def test_spellings_of_a_date(read, form):
    assert_clean(read(dated(DATES.strftime(form)), "date", ["flow"]))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p", "%H:%M %d.%m.%Y", "%d/%m/%YT%H:%M", "%d.%m.%Y, %H:%M:%S,000"]
)
def test_spellings_of_a_time(read, form):
    times = DATES + pd.Timedelta("13h30min")
    assert_clean(read(dated(times.strftime(form)), "date", ["flow"]), times)


@pytest.mark.parametrize(
    ("first", "second", "zone"),
    [
        ("00:30:00Z", "01:30:00Z", None),
        ("01:30:00+01:00", "03:30:00+02:00", None),
        ("01:30 +0100", "01:30 UTC", None),
        ("01:30 GMT+1", "03:30 GMT+2", None),
        ("01:30", "03:30", "Europe/Paris"),
        ("01:30 CET", "03:30 CEST", "Europe/Paris"),
        ("00:30 GMT", "02:30 BST", "Europe/London"),
    ],
)
def test_an_hour_across_a_change_of_the_clocks(read, first, second, zone):
    frame = read(f"time,y\n2020-03-29 {first},1\n2020-03-29 {second},2\n", timezone=zone)
    assert list(frame.index) == list(pd.date_range("2020-03-29 00:30Z", periods=2, freq="h"))


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Date,Time,y\n2020-01-01,10:00,1\n2020-01-02,09:00,2\n", ["2020-01-01 10:00", "2020-01-02 09:00"]),
        ("time y\n2020-01-01 10:00 1\n2020-01-02 09:00 2\n", ["2020-01-01 10:00", "2020-01-02 09:00"]),
        (",y\n2020-01-01,1\n2020-01-05,2\n", ["2020-01-01", "2020-01-05"]),
        ("Year,Month,y\n2020,11,1\n2020,12,2\n", ["2020-11", "2020-12"]),
        ("date,y\n202012,1\n202101,2\n", ["2020-12", "2021-01"]),
        ("date,y\nJan 2020,NA\nFeb 2020,1\nMarch 2020,\n", ["2020-01", "2020-02", "2020-03"]),
        ("t,y\n2,1\n1,2\n", [1, 2]),
        ("t,y\n0.5,1\n2,2\n", [0.5, 2]),
        ("T,y\n20.5,1\n18,2\n", [0, 1]),
        ("y\n1\n\n2\n", [0, 1, 2]),
    ],
)
def test_finding_the_time(read, text, times):
    assert list(read(text, columns=["y"]).index) == [pd.Timestamp(t) if isinstance(t, str) else t for t in times]


@pytest.mark.parametrize(
    ("rows", "message", "option", "time", "value"),
    [
        ("03/04/2020;1", "Line 2, column 't'.*no day is above 12.*day_first=", {"day_first": True}, "2020-04-03", 1),
        ("Wed 03/04/2020;1", "Line 2, column 't'.*day_first=", {"day_first": False}, "2020-03-04", 1),
        ("21-03-05;1\n21-03-06;1", "Line 2.*year first.*date_format=", {"date_format": "%y-%m-%d"}, "2021-03-05", 1),
        ("2020-01-01;1,234", "Line 2, column 'y'.*two ways.*decimal=", {"decimal": ","}, "2020", 1.234),
        ("2020-01-01;1.234", "Line 2, column 'y'.*two ways.*decimal=", {"decimal": ","}, "2020", 1234),
        ("2020-01-01;ERR", "Line 2, column 'y'.*missing='ERR'", {"missing": "ERR"}, "2020", np.nan),
    ],
)
def test_the_message_names_the_option_that_settles_it(read, rows, message, option, time, value):
    with pytest.raises(smc.DataError, match=message):
        read(f"t;y\n{rows}\n", "t", ["y"])
    frame = read(f"t;y\n{rows}\n", "t", ["y"], **option)
    np.testing.assert_equal((frame.index[0], frame.y.iloc[0]), (pd.Timestamp(time), value))


@pytest.mark.parametrize("cell", ["12x", "<5", "inf", "1e999", "#DIV/0!", "1.2.3", "1'23 456", "gauge failed"])
@pytest.mark.parametrize("row", [1, 2])
def test_a_cell_that_is_no_number_is_named(read, cell, row):
    cells = ["1.5", "2", "3"]
    cells[row] = cell
    with pytest.raises(smc.DataError, match=rf"Line {row + 4}, column 'y': .{re.escape(cell)}"):
        read("A title\n\nt,y\nJan 2020,{}\nFeb 2020,{}\nMar 2020,{}\n".format(*cells), "t", ["y"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("t,y\n", "no rows"),
        ("1,2\n2,3\nNA,NA\n4,5\n", "No header"),
        ("t,yy\n1,2\n", "no column 'y'. Did you mean 'yy'"),
        ("t,y,y\n1,2,3\n", "2 columns are named 'y'"),
        ("t,y\n1,2\n2,3,5\n3,4\n", "Line 3 has 3 cells"),
        ('t,y\n1,2\n2,"3\n3,4\n', "Line 3.*stray quote"),
        ("t,y\n1,2\n,3\n3,4\n", "Line 3 has no time"),
        ("t,y\n1,2\n2,3\n3,4\nAnother site\nt,y\n1,20\n2,30\n", "Line 5"),
        ("t;y\n1;1.5\n2;2,5\n", "Line 3, column 'y'.*decimal mark"),
        ("t;x;y\n1;1.5;1,234\n", "Line 2, column 'y'.*two ways"),
        ("t,y\n2020-02-28,1\n2020-02-30,2\n", "Line 3, column 't'.*not a time"),
        ("t,y\n2020-01-01 10:00Z,1\n2020-01-01 11:00,2\n", "Line 3, column 't'.*no zone"),
        ("t,y\n2020-03-29 01:30 CET,1\n2020-03-29 03:30 CEST,2\n", "Line 3, column 't'.*timezone="),
        ("t,y\n23:58:00,1\n23:59:00,1\n00:01:00,2\n", "Line 4, column 't'.*Add the dates"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(smc.DataError, match=rf"table.csv: .*{message}"):
        read(text, "t", ["y"])


@pytest.mark.parametrize(
    ("text", "message", "values"),
    [
        ("t,y\n1,2\n2,3\nTotal,5\n", "Line 4.*taken for a note", [2, 3]),
        ("t y\n1 2\n2 3\n3 4 estimated\n", "Line 4.*taken for a note", [2, 3]),
        ("id,t,y\n#1,1,2\n2,2,3\n", "Line 2.*taken for a note", [3]),
        ("y\n1\n2\n3\nnot working\n", "Line 5.*taken for a note", [1, 2, 3]),
        ("t,y,z\n1,2,3\n2,3", "Line 3 has fewer cells", [2, 3]),
        ('t,y,z\n1,2,"\n2,3,"\n3,4,a\n', "Lines 2 to 3 are one row", [2, 4]),
        ("t,y\n1,1\n3,3\n2,2\n4,4\n", "Line 4, column 't', is out of order", [1, 2, 3, 4]),
        ("site,y\nnorth,2\nsouth,3\nTotal,5\n", "Line 4.*'Total', was taken for data", [2, 3, 5]),
        ("t,y,z\n1,2,\n2,3,5,\n", "Line 3 has more commas.*'3,5'", [2, 3]),
        ("t,y,z\n1,2,5,\n2,3,5,\n", "Line 2 has more commas.*'2,5'", [2, 3]),
        ("t,x,y,z\n1,0.5,999,\n2,1.5,1,200,\n", "Line 3 has more commas.*'1,200'", [999, 1]),
        ("t,y\n1,2\n2,-999\n", "Line 3, column 'y'.*missing=-999", [2, -999]),
    ],
)
def test_a_doubtful_line_brings_a_warning(read, text, message, values):
    with pytest.warns(UserWarning, match=message):
        assert read(text, columns=["y"]).y.tolist() == values


@pytest.mark.parametrize(
    "text",
    [
        "t,y,z,\n1,2,5,\n2,3,5,\n",
        "t,y\n1,2,\n2,3,\n",
        "t,y,z,w\n1,2,5,0.5,\n2,3,5,1,\n",
        't,y,z,w\n1,2,5,"a,b"\n2,3,5,\n',
    ],
)
def test_trailing_commas_that_can_mean_nothing_else_bring_no_warning(read, text):
    assert read(text, columns=["y"]).y.tolist() == [2, 3]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_not_guessed(read, encoding):
    with pytest.raises(smc.DataError, match=r"not utf-8.*encoding="):
        read(FORMS["accents"], saved_as=encoding)
    assert_clean(read(FORMS["accents"], saved_as=encoding, encoding=encoding))


def test_a_file_over_the_limit_is_not_opened(read, monkeypatch):
    monkeypatch.setattr("smc.io.tables.MAX_FILE_SIZE", 10)
    with pytest.raises(smc.DataError, match=r"over the limit.*Split it"):
        read(CLEAN, saved_as="utf-16")


TABLE = pd.DataFrame({"date": DATES, "flow": FLOW, "site": list("abcd")})


@pytest.mark.parametrize("flow", [FLOW, ["1120,5", "#N/A", -963.25, 12100]])
def test_a_workbook_with_notes_and_a_title(tmp_path, flow):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Read me": ["Flows"]}).to_excel(book, sheet_name="notes", index=False)
        TABLE.assign(flow=flow).to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "The river"
    assert_clean(smc.read_table(path, "date", ["flow"]))


def test_a_workbook_names_its_sheets_and_its_errors(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        TABLE.to_excel(book, sheet_name="good", index=False)
        TABLE.assign(flow=[1, 2, "#DIV/0!", 4]).to_excel(book, sheet_name="bad", index=False)
    for sheet, message in ((None, "sheet='good'"), ("bad", "Line 4, column 'flow': '#DIV/0!'")):
        with pytest.raises(smc.DataError, match=message):
            smc.read_table(path, "date", ["flow"], sheet=sheet)
    assert_clean(smc.read_table(path, sheet="good"))


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.set_index("date")[::-1],
        TABLE.set_axis(DATES)[["flow"]],
        TABLE.convert_dtypes(),
        TABLE.convert_dtypes(dtype_backend="pyarrow"),
        TABLE.assign(date=DATES.date),
        TABLE.assign(date=DATES.to_period("D")),
        TABLE.astype(str),
    ],
)
def test_parquet(tmp_path, table):
    table.to_parquet(path := tmp_path / "table.parquet")
    assert_clean(smc.read_table(path, columns=["flow"]))


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.xls"])
def test_a_file_that_is_not_what_it_says(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(smc.DataError, match=r"cannot be read as|are not read"):
        smc.read_table(tmp_path / name)


def test_the_great_tits_as_their_owner_saved_them():
    path = reference_file("raw/parus.csv")
    expected = pd.read_csv(path, sep=";", comment="#", index_col=0)
    assert len(expected) == 27
    pd.testing.assert_frame_equal(smc.read_table(path), expected)


def test_the_exchange_rates_as_their_owner_saved_them():
    rates = smc.read_table(path := reference_file("raw/GBP_vs_USD_9798.txt"))
    np.testing.assert_array_equal(rates["GBP/USD"], np.loadtxt(path, skiprows=2, usecols=3, max_rows=751))
    assert (rates.index.to_julian_date() + 0.5 == rates["Jul.Day"]).all()
