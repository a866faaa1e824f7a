"""CSV and TSV, against pandas and Python's csv."""

import csv
import functools
import gzip
import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from data_tools import assert_same, read
from harness import error_of, lua, output_of, tshell

# The bytes name a test, so they must not hold the time.
zipped = functools.partial(gzip.compress, mtime=0)

CLEAN = "place,n,t\nOslo,1,-2.5\nSão Paulo,2,\nBern,30,1e3\n"


def assert_table(path, frame, **options):
    got = read(path, **options)
    assert set(got) == {"/" + name for name in frame}
    for name in frame:
        assert_same(got["/" + name].values, frame[name].to_numpy(), name)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN + "\n\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        "Stations of 2020\n\n" + CLEAN,
        "Stations of 2020,,\n" + CLEAN,
        "# made by a logger, in 2020\n" + CLEAN,
        CLEAN.replace("2,\n", "2,NA\n"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN + "\x1a",
        "```csv\n" + CLEAN + "```\n",
        "Where,What,\n" + CLEAN,
        '"Old" stations\n' + CLEAN,
        "100,SITE,-7.0\n" + CLEAN,
        "100,SITE,-7.0,1,2\n" + CLEAN,
        "Latitude,59.9,\nLongitude,10.7,\n,,\n" + CLEAN,
        "key,1\n" * 300 + CLEAN,
        "a remark, and another\n" * 300 + CLEAN.replace(",", ";"),
        "# a comment\n" * 20000 + CLEAN,
        "# " + CLEAN,
        CLEAN.replace("Bern", "# moved in 2020\nBern"),
        CLEAN.replace("t\n", "t\n,-,-\n"),
        CLEAN.replace("t\n", "t\n,count,°C\n"),
        CLEAN + "Total,33,997.5\n",
        CLEAN + "\nSource: the weather service\n",
        "place       n     t\nOslo        1  -2.5\nSão Paulo   2\nBern       30   1e3\n",
        'place n t\nOslo 1 -2.5\n"São Paulo" 2 NA\nBern 30 1e3\n',
        zipped(CLEAN.encode()),
        zipped(CLEAN[:22].encode()) + zipped(CLEAN[22:].encode()),
        '"place","n","t"\n"Oslo","1","-2.5"\n"São Paulo","2",""\n"Bern","30","1e3"\n',
        'place,n,t\n"Oslo","1","-2.5"\n"São Paulo","2",""\n"Bern","30","1e3"\n',
    ],
    ids=lambda content: ascii(content[:40]),
)
def test_as_the_clean_file(content):
    Path("clean.csv").write_text(CLEAN)
    Path("a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_table("a.csv", pd.read_csv("clean.csv"))


@pytest.mark.parametrize(
    ("content", "message", "cure", "expected"),
    [
        (b"a;b\n1;1,234\n2;5,678\n", "decimals or thousands", {"decimal": ","}, [1.234, 5.678]),
        (b"1,a;b;c\n2,d;e;f\n", 'give {delimiter = ","} or {delimiter = ";"}', None, None),
        (b"a,b\n\xe9,1\n", "line 2 is not UTF-8", {"encoding": "cp1252"}, [1]),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells", None, None),
        (b'a,b\n1,"2\n3,4\n', "line 2", None, None),
        (b'a,b\n"x,1\ny,2\n', "quoting", {"quoting": "none"}, [1, 2]),
        (b"a,b\nup,down\n1,2\n", "units = true", {"units": True}, [2]),
        (b"up,down\na,b\n1,2\n", "skip = 1", {"skip": 1}, [2]),
        (b"a,b\n7,8,9\n4,5,6\n", "header", {"header": True}, [9, 6]),
        (b"a b\n1 2\n3 4\n5 6\n7\n", "footer", {"footer": 1}, [2, 4, 6]),
        ("a,b\n1,2\n".encode("utf-16-le"), "UTF-16LE", {"encoding": "UTF-16LE"}, [2]),
        (zipped(b"a,b\n1,2\n")[:-5], "gzip", None, None),
        (b"," * (1 << 18) + b"1\n", "at most 262144 columns", None, None),
        (b"a," * 5000 + b"\n" + b"1\n" * 5000, "differ far too much", None, None),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_doubts_are_named(content, message, cure, expected):
    Path("a.csv").write_bytes(content)
    assert message in error_of("ts.open('a.csv')")
    if cure:
        assert_same(read("a.csv", **cure)["/b"].values, expected)


def test_kinds_of_columns():
    Path("a.csv").write_text(
        "day,ok,id,t,t\n2020-01-31,True,9007199254740993,1,2\n,false,2,x,3\n2020-02-01 12:30,TRUE,3,4,4\n"
    )
    done = tshell("-e", "a.day[2], a.day[1], a.ok[1], a.id[0], a.t[0], a['t.1'].dtype", "a.csv")
    assert done.stdout.split() == [
        "2020-02-01T12:30:00",
        "NaT",
        "false",
        "9007199254740993",
        "1",
        "int64",
    ]
    assert "line 3: 'x' is no number" in done.stderr
    np.savetxt("b.csv", np.eye(2), delimiter=",")
    assert_same(read("b.csv")["/column_1"].values, [0.0, 1])


@pytest.mark.parametrize(("name", "mark"), [("a.csv", ","), ("a.tsv", "\t")])
def test_writing(cases, name, mark):
    columns = {
        "double": cases.values("float64", 200) * 10.0 ** cases.random.integers(-200, 200, 200),
        "whole": cases.values("int64", 200),
        "a, b": cases.random.choice(
            ["a,b", 'say "x"', "two\nlines", " é ", "a\tb", "#1", "c;d"], 200
        ),
    }
    np.savez("in.npz", **columns)
    output_of(f"ts.save('{name}', files[1])", "in.npz")
    frame = pd.read_csv(name, sep=mark, float_precision="round_trip")
    for key, x in columns.items():
        assert_same(
            frame[key].to_numpy(), x, key
        ) if key != "a, b" else np.testing.assert_array_equal(frame[key], x)
    assert_table(name, frame)


def test_variables_with_several_dimensions():
    ds = xr.Dataset(
        {"t": (("time", "x"), [[1.5, 2], [3, np.nan]])},
        {"time": xr.date_range("2000-01-01", periods=2), "x": [5, 6]},
    )
    ds.to_netcdf("a.nc")
    output_of("ts.save('a.csv', a.t); ts.save('m.csv', ts.eye(2))", "a.nc")
    xr.testing.assert_equal(
        pd.read_csv("a.csv", parse_dates=["time"]).set_index(["time", "x"]).to_xarray(), ds
    )
    assert_same(np.loadtxt("m.csv", delimiter=","), np.eye(2))


def test_formulas():
    cells = ["=1+1", "+x", "-y", "@z", "\tq", "-1.5", "a=b"]
    np.savez("in.npz", **{"=name": cells})
    done = tshell(
        "-e", "ts.save('a.csv', files[1]); ts.save('raw.csv', files[1], {raw = true})", "in.npz"
    )
    assert done.stderr.count("6 cells that a spreadsheet") == 1
    guarded, raw = (
        [row[0] for row in csv.reader(Path(name).read_text().splitlines())]
        for name in ["a.csv", "raw.csv"]
    )
    assert (guarded, raw) == (["'" + cell for cell in raw[:6]] + raw[6:], ["=name", *cells])


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",0,1\n0,0.5,1.5\n1,2.5,3.5\n", ["column_0", "0", "1"]),
        (",2019,2020\nOslo,1,2\nBern,3,4\n", ["column_0", "2019", "2020"]),
        ("2020-01-01,2020-01-02\n1,2\n3,4\n", ["2020-01-01", "2020-01-02"]),
        ("t,t,t.1\n1,2,3\n4,5,6\n", ["t", "t.2", "t.1"]),
        ("name,,\nx,1,2\ny,3,4\n", ["name", "column_1", "column_2"]),
        ("2019,2020\n1.5,2.5\n3.5,4.5\n", ["2019", "2020"]),
        ("land,2019,2020\nPeru,1,2\nChad,3,4\n", ["land", "2019", "2020"]),
        ("id,1,2\n7,5,6\n8,3,4\n", ["id", "1", "2"]),
        ("age,0-4,5-9\nx,5,6\ny,3,4\n", ["age", "0-4", "5-9"]),
        ("#,name\n1,x\n2,y\n", ["#", "name"]),
        ("#name,city\nBob,Oslo\nAnn,Bern\n", ["name", "city"]),
        ("#YY MM WSPD\n#yr mo m/s\n2020 11 1.5\n2020 12 2.5\n", ["YY", "MM", "WSPD"]),
        ("gene,1,2,3\nx,5,6,9\ny,4,2,3\n", ["gene", "1", "2", "3"]),
        ("id,v\n1,a\n#2,b\n", ["id", "v"]),
        ("depth,chl\nm,RFU\n1,2.5\n2,3.5\n", ["depth", "chl"]),
        ("a\tb\tc\n5s\t9d\t4n\nx\t2020-01-01\t5\ny\t2020-01-02\t6\n", ["a", "b", "c"]),
        ("Station,Oslo\nLatitude,59.9\nday,v\n2020-01-01,1\n2020-01-02,2\n", ["day", "v"]),
        ("Report,monthly\n\nyear,count\n2020,1\n2021,2\n", ["year", "count"]),
        ("t,m\n1,2\n3,4\n", ["t", "m"]),
        ("name,v\nA,unknown\nB,2\n", ["name", "v"]),
        ("x,y\nERR,ERR\n1,2\n", ["x", "y"]),
        ("mission\nApollo 11\nGemini 4\n", ["mission"]),
        ("time\n2020-01-01 12:00\n2020-01-02 12:00\n", ["time"]),
        ("1.5,3.25,oak\n2.5,4.75,elm\n", ["column_0", "column_1", "column_2"]),
        ("Peru,2019,1.5\nChad,2020,2.5\n", ["column_0", "column_1", "column_2"]),
        ("1.5,?,3\n2.5,4,5\n", ["column_0", "column_1", "column_2"]),
        ("#ff0000,1\n#00ff00,2\n", ["column_0", "column_1"]),
        (",1.5\n2,3\n", ["column_0", "column_1"]),
        ("2020-01-01,1.5\n2020-01-02,2.5\n", ["column_0", "column_1"]),
    ],
)
def test_headers_that_look_like_data_and_the_reverse(content, names):
    Path("a.csv").write_text(content)
    code = "table.concat(a:keys(), ' '), a.dims.row"
    assert output_of(code, "a.csv").split() == [*names, "2"]


def test_numbered_columns_are_a_doubt():
    pd.DataFrame(np.eye(3, dtype=int)).to_csv("a.csv", index=False)
    assert "line 1 is read as data" in tshell("-e", "a.dims.row", "a.csv").stderr
    assert_table("a.csv", pd.read_csv("a.csv"), header=True)
    pd.DataFrame(np.eye(3)).to_csv("a.csv", index=False)
    assert "{header = false}" in tshell("-e", "a.dims.row", "a.csv").stderr
    assert_table("a.csv", pd.read_csv("a.csv"))
    assert_table("a.csv", without_header("a.csv"), header=False)


def without_header(path, **options):
    return pd.read_csv(path, header=None, **options).add_prefix("column_")


def shown(content, name="a.csv", **options):
    """Each column's dtype and values as text, and the notices."""
    Path(name).write_text(content)
    code = f"""local ds, all = ts.open({lua(name)}, {lua(options)}), {{}}
      for _, key in ipairs(ds:keys()) do all[key] = {{ds[key].dtype, ds[key]:read():astype('string')}} end
      return ts.json(all)"""
    done = tshell("-e", code)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("mark", [",", "\t", " "])
def test_row_names_of_r(mark):
    rows = [['"A"', '"B"'], ['"1"', "1.5", '"x"'], ['"2"', "NA", '"y z"']]
    Path("a.txt").write_text("".join(mark.join(row) + "\n" for row in rows))
    assert_table("a.txt", pd.read_csv("a.txt", sep=mark).reset_index(names="column_0"))


def test_what_numpy_and_pandas_print(cases):
    x = cases.random.normal(size=(5, 3))
    np.savetxt("a.txt", x)
    assert_table("a.txt", pd.DataFrame(x).add_prefix("column_"))
    np.savetxt("a.txt.gz", x, header="A run\nx y z")
    assert_table("a.txt.gz", pd.DataFrame(x, columns=list("xyz")))
    np.savetxt("a.dat", x[:, 0])
    assert_table("a.dat", pd.DataFrame({"column_0": x[:, 0]}))
    frame = pd.DataFrame({"the city": ["New York", "Oslo", "Los Angeles"], "t": [1.5, np.nan, -20]})
    Path("a.txt").write_text(frame.to_string(na_rep=""))
    assert_table("a.txt", frame.reset_index(names="column_0"))


@pytest.mark.parametrize(
    "texts", [["up", '"down', "left", 'right"'], ['"Hi" she said', "x"], ["x", '"never closed']]
)
def test_tabs_with_bare_quotes(texts):
    Path("a.tsv").write_text("text\tn\n" + "".join(f"{t}\t{n}\n" for n, t in enumerate(texts)))
    assert_table("a.tsv", pd.read_csv("a.tsv", sep="\t", quoting=csv.QUOTE_NONE))


def test_units_and_titles():
    Path("a.csv").write_text(
        '"TOA5","mast","CR1000"\n"when","n","wind","t"\n"TS","RN","[m/s]","Deg C"\n"","","Avg","Smp"\n'
        '"2020-01-01 00:10:00",0,1.5,-2\n"2020-01-01 00:20:00",1,2.5,"NAN"\n'
    )
    code = "a.wind.attrs.units, a.t.attrs.units, a.wind[0], a.when.dtype, a.attrs.title"
    expected = ["m/s", "Deg C", "1.5", "datetime", '"TOA5","mast","CR1000"']
    assert output_of(code, "a.csv").strip().split("\t") == expected
    assert shown("x,y\nm,s\n1,2\n", units=False)[0]["y"] == ["string", ["s", "2"]]


@pytest.mark.parametrize(
    "content",
    [
        "name,x,y\nAnn,low,high\nBob,mid,top\nCy,3,4\nDi,4,5\nEd,4,5\n",
        "q,r\nwhat,yes\nwho,me\nhow,so\n1,2\n3,4\n",
        'text,label\n"# Title\nbody",1\n#tag,0\n# no comment,1\nx,0\n',
        "street address\n12 Main\n14 High\n",
        "size,n\nM,1\nL,2\nS,3\n",
        "a,b,c\n1,2,3\n4,5\n6,7\n8,9\n",
        "id,ticket\n1,A/5 21171\n2,PC 17599\n3,STON/O2. 3101282\n4,113803\n5,373450\n",
        "id,room\n1,A\n2,101\n3,102\n",
        "id,amount\n1,kg\n2,101\n3,102\n",
        "size\nS\nM\n38\n40\n",
        "size\nS\nM\nL\nXL\n38\n40\n",
        "amount\nkg\nlb\n38\n40\n",
        "part\nA12\nB7\n100\n200\n",
        "cabin\nC\n12\n14\n",
        "code\nkg\n007\n012\n",
        '"1,5",b\n1.5,3\n2.5,4\n',
        "001,002\n1.5,3.5\n2.5,4.5\n",
        "01,02,station\n1,30,a\n2,4,b\n",
    ],
)
def test_no_row_is_taken_for_a_title_or_a_comment(content):
    Path("a.csv").write_text(content)
    assert_table("a.csv", pd.read_csv("a.csv"))


@pytest.mark.parametrize(
    "content", ["t\ndegC\n12\n14\n", "x,y\nm,s\n1,2\n3,4\n", "r,t,v\n1,K,m/s\n2,3,4\n5,6,7\n"]
)
def test_few_signs_of_units_are_told(content):
    Path("a.csv").write_text(content)
    assert "line 2 is read as units" in tshell("-e", "ts.open('a.csv')").stderr
    assert_table("a.csv", pd.read_csv("a.csv", skiprows=[1]))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig"])
def test_pythons_names_of_encodings(encoding):
    Path("a.csv").write_bytes(CLEAN.encode(encoding))
    assert_table("a.csv", pd.read_csv("a.csv", encoding=encoding), encoding=encoding)


@pytest.mark.parametrize("first", [["x y", "z"], ["x", "z"]])
@pytest.mark.parametrize("second", [[1, 2], ["u", "v w"]])
def test_what_is_saved_between_spaces_opens_unasked(first, second):
    frame = pd.DataFrame({"a": first, "b": second})
    output_of(f"ts.save('a.csv', {{a = {lua(first)}, b = {lua(second)}}}, {{delimiter = ' '}})")
    assert pd.read_csv("a.csv", sep=" ").equals(frame)
    assert_table("a.csv", frame)
    if " " in first[0]:
        frame.to_csv("a.csv", sep=" ", index=False)
        assert_table("a.csv", frame)


@pytest.mark.parametrize("character", ["-", "1", "(", " x"])
def test_a_long_cell_under_the_header_is_read_quickly(character):
    Path("a.csv").write_text("a,b,c\n" + character * 300_000 + "x,y,1\n" + "z,2,3\n" * 9)
    assert float(output_of("assert(a.dims.row == 10); return os.clock()", "a.csv")) < 10


def test_a_last_row_is_left_out_only_if_it_has_the_sums():
    columns, notices = shown("firm,v\nShell,1\nBP,2\nTotal,7\n")
    assert columns["v"][1] == ["1", "2", "7"] and "footer = 1" in notices
    columns, notices = shown("firm,v\nShell,1\nBP,2\nTotal,3\n")
    assert columns["v"][1] == ["1", "2"] and "footer = 0" in notices
    assert shown("firm,v\nShell,1\nBP,2\nTotal,3\n", footer=0)[0]["v"][1] == ["1", "2", "3"]
    assert shown("firm,v\nShell,1\nBP,\n")[0]["firm"][1] == ["Shell", "BP"]


TIMES = pd.to_datetime(["2020-01-31 00:05:09", "1999-02-01 12:30:00", "2021-09-04 23:59:59"])


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y",
        "%-m/%-d/%Y",
        "%d.%m.%Y %H:%M",
        "%d-%m-%Y",
        "%Y/%m/%d %H:%M:%S",
        "%-d %b %Y",
        "%d-%b-%Y",
        "%d%b%Y",
        "%B %-d, %Y",
        "%m/%d/%Y %-I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y-%m-%d %H:%M:%S UTC",
    ],
)
def test_dates_with_one_reading(form):
    cells = TIMES.strftime(form)
    columns, notices = shown(pd.DataFrame({"t": cells, "n": 1}).to_csv(index=False))
    expected = pd.to_datetime(cells, format=form.replace("%-", "%"))
    assert (columns["t"], notices) == (["datetime", [t.isoformat() for t in expected]], "")


@pytest.mark.parametrize(
    ("cells", "form"), [(["01/02/2020", "03/04/2020"], "%d/%m/%Y"), (["31/01/20"], "%d/%m/%y")]
)
def test_dates_with_two_readings(cells, form):
    content = "\n".join(["t", *cells])
    columns, notices = shown(content)
    assert columns["t"] == ["string", cells] and "dayfirst" in notices
    expected = [t.isoformat() for t in pd.to_datetime(cells, format=form)]
    assert shown(content, dayfirst=True) == ({"t": ["datetime", expected]}, "")
    assert "dayfirst" in error_of("ts.open('a.csv', {dtype = 'datetime'})")


def test_one_column_shows_the_order_of_another():
    assert shown("a,b\n01/02/2020,01/31/2020\n")[0]["a"][1] == ["2020-01-02T00:00:00"]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["192.168.100.200", "10.100.200.100"],
        ["+4712345678", "+4787654321"],
        ["555 123 456", "555 987 654"],
        ["2310009E1300", "12"],
        ["1.2.10", "1.2.11"],
        ["0x10", "0x20"],
        ["1234567890123456789", ""],
        ["9007199254740993", "0.5"],
        ["18446744073709551615", "-1"],
        ["13/01/2020", "01/13/2020"],
    ],
)
def test_text_that_only_looks_like_values(cells):
    content = "a,b\n" + "".join(f"{cell},1\n" for cell in cells)
    assert shown(content)[0]["a"] == ["string", cells]


def test_integers_at_the_ends_of_their_range():
    frame = pd.DataFrame({"a": [-(2**63), 2**63 - 1], "b": np.array([2**64 - 1, 0], "uint64")})
    frame.to_csv("a.csv", index=False)
    assert_table("a.csv", frame)


def test_dtypes_and_missing_values():
    Path("a.csv").write_text("id,n,t,w\n007,1,-999.00,x\n012,2.0,1.5,?\n013,3,?,y\n")
    options = {"dtype": {"id": "int16", "n": "float32"}, "na_values": [-999, "?"]}
    assert_table("a.csv", pd.read_csv("a.csv", **options), **options)
    options = {"dtype": {"id": "string"}, "na_values": {"n": [3], "t": ["?"]}}
    assert_table("a.csv", pd.read_csv("a.csv", **options), **options)
    columns, _ = shown("a,b\n20200131,43861.5\n", dtype="datetime")
    assert [columns[name][1] for name in "ab"] == [["2020-01-31T00:00:00"], ["2020-01-31T12:00:00"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("dtype = {n = 'int8'}", "line 3: '300' in the column 'n' cannot be read as int8"),
        ("dtype = {t = 'int64'}", "line 2: the column 't' lacks a value"),
        ("dtype = {m = 'int8'}", "no column named 'm'"),
        ("dtype = 'real'", "real"),
        ("na_values = {m = 1}", "no column named 'm'"),
        ("na_values = true", "na_values takes"),
        ("quoting = 3", "quoting must be one of"),
        ("dayfirst = 'yes'", "dayfirst must be a boolean"),
        ("header = 2", "header must be a boolean"),
        ("encoding = 'klingon'", "'klingon' is unknown"),
        ("skip = 9", "no rows"),
    ],
)
def test_bad_options(options, message):
    Path("a.csv").write_text("n,t\n1,\n300,2\n")
    assert message in error_of(f"ts.open('a.csv', {{{options}}})")


@pytest.mark.parametrize("quoting", ["minimal", "all", "nonnumeric", "none"])
def test_quoting_is_that_of_python(quoting):
    rows = [["name", "v"], ["x", 1.5], ["y", 2.5]]
    expected = io.StringIO()
    style = getattr(csv, "QUOTE_" + quoting.upper())
    csv.writer(expected, quoting=style, lineterminator="\n").writerows(rows)
    np.savez("in.npz", name=["x", "y"], v=[1.5, 2.5])
    output_of(f"ts.save('a.csv', files[1], {{quoting = '{quoting}'}})", "in.npz")
    assert Path("a.csv").read_text() == expected.getvalue()
    assert_table("a.csv", pd.read_csv("a.csv"), quoting=quoting)


def test_quotes_mark_text():
    content = 'zip,v\n"12345",1\n"54321",2\n'
    assert shown(content)[0]["zip"] == ["string", ["12345", "54321"]]
    assert shown(content, quoting="minimal")[0]["zip"][0] == "int64"


# Strings of a group look like one other thing, or like a part of a table's layout.
AWKWARD = [
    ["1", "2.5", "1e5", "-3"],
    ["2019", "2020"],
    ["NA", "nan", "", "None"],
    [""],
    ["true", "false"],
    ["2020-01-31", "31/01/2020"],
    ["=1+1", "'=1", "-x", "@a", "'", "-"],
    ["Total", "sum"],
    ["# x", "#y", "% z", "```", "sep=;"],
    ["m", "kg", "[s]"],
    ["A", "kg", "007", "012"],
    ["a 1", "b 2", "c  3"],
    ['"', '"a', 'b"', "a\tb", "a;b", "a|b", "a,b", "a\nb", "a\r\n\nb", " a "],
    ["oak", "elm"],
]


def random_column(random, rows):
    kind = random.integers(10)
    missing = random.random(rows) < random.choice([0, 0.5, 1])
    if kind == 0:
        return np.where(missing, np.nan, random.normal(size=rows).round(3))
    if kind == 1:
        return random.choice([0, 1, 2, 2019, 2020, 2**63 - 1], rows)
    if kind == 2:
        return random.random(rows) < 0.5
    if kind == 3:
        times = random.integers(0, 10**9, rows).astype("M8[s]").astype("M8[us]")
        return np.where(missing, np.datetime64("NaT"), times)
    if kind == 4:
        return random.normal(size=rows) + 1j * random.normal(size=rows)
    return random.choice(AWKWARD[random.integers(len(AWKWARD))], rows)


@pytest.mark.parametrize("ending", ["csv", "tsv"])
def test_what_is_written_reads_back(cases, ending):
    random, count = cases.random, 400
    names = ["a", "b", "t", "m", "x y", "2019", "2020", "0", "1", "#", "NA", "=x", "a,b", "Total"]
    names += ["001", "02", "2020-01-01"]
    for number in range(count):
        rows = random.integers(1, 7)
        chosen = random.choice(names, random.integers(1, 5), replace=False)
        columns = {name: random_column(random, rows) for name in chosen}
        if all(x.dtype.kind == "U" or (x != x).all() for x in columns.values()):
            columns["c"] = columns.pop(chosen[0])  # with quotes around everything, none marks text
        np.savez(f"{number}.npz", **columns)
    code = f"""for number = 0, {count - 1} do
        local before, name = ts.open(number .. '.npz'), number .. '.{ending}'
        ts.save(name, before)
        local function show(ds)
          local all = {{}}
          for i, key in ipairs(ds:keys()) do all[i] = {{key, ds[key].dtype, ds[key]:read():astype('string')}} end
          return ts.json(all)
        end
        local _, after = pcall(function() return show(ts.open(name)) end)
        if after ~= show(before) then print(name, show(before), after) end
        before:close()
      end"""
    differences = output_of(code).strip()
    assert not differences, differences


def test_matrices_and_commas_read_back():
    output_of("ts.save('a.csv', ts.tensor({{'a', 'b'}, {'c', 'd'}}))")
    assert_table("a.csv", pd.DataFrame({"column_0": ["a", "c"], "column_1": ["b", "d"]}))
    output_of("ts.save('a.csv', ts.tensor({{ts.nan, ts.nan}, {1.5, 2}, {ts.nan, ts.nan}}))")
    assert_table("a.csv", without_header("a.csv"))
    output_of("ts.save('a.csv', {a = ts.tensor({'1,5', '2,5'}), b = ts.tensor({1, 2})})")
    assert_table("a.csv", pd.read_csv("a.csv"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("digits.csv.gz", {}),
        ("diabetes_data_raw.csv.gz", {"sep": " "}),
        ("wine_data.csv", {"skiprows": 1}),
        ("breast_cancer.csv", {"skiprows": 1}),
    ],
)
def test_tables_of_scikit_learn(name, options):
    path = Path(pytest.importorskip("sklearn").__file__).parent / "datasets/data" / name
    assert_table(str(path), without_header(path, float_precision="round_trip", **options))


def test_floats_are_rounded_as_python_rounds_them(cases):
    random = cases.random
    cells = ["1e23", "4.9e-324", "1.7976931348623157e308", "-0.0", "0." + "0" * 30 + "1" * 40]
    for x in random.normal(size=20000) * 10.0 ** random.integers(-12, 30, 20000):
        halfway = (Decimal(x) + Decimal(np.nextafter(x, np.inf))) / 2
        cells += [repr(float(x)), f"{halfway:.18e}", f"{halfway:.{random.integers(25)}e}"]
    Path("a.csv").write_text("\n".join(["x", *cells]))
    assert read("a.csv")["/x"].values.tobytes() == np.array([float(c) for c in cells]).tobytes()


WORDS = ["Oslo", "New York", "m", "S", "a, b", "No. 5", "12 Main", "x;y", 'a "b"', "é", "T"]
NAMES = ["id", "name", "t", "m", "year", "count", "Temp (C)", "x 1", "2020 sales", "a", "b", "%"]


def ordinary_column(random, rows):
    kind = random.integers(6)
    columns = [
        random.integers(0, random.choice([3, 3000, 10**12]), rows),
        np.arange(rows) + random.choice([0, 1, 2019]),
        (random.normal(size=rows) * 100).round(random.choice([1, 2])),
        random.choice(WORDS, rows),
        pd.date_range("2020-01-01", periods=rows, freq=random.choice(["D", "h"]), unit="us"),
        random.random(rows) < 0.5,
    ]
    column = pd.Series(columns[kind])
    if kind in (2, 3, 4):
        column[1:] = column[1:].mask(random.random(rows - 1) < random.choice([0, 0.6]))
    return column


def test_ordinary_frames_in_any_dress(cases):
    random, frames = cases.random, []
    preambles = ["", "", "# by a logger, 2020\n", "Stations\n\n", "Made: today\nBy: the office\n"]
    for number in range(300):
        rows = random.choice([1, 2, 3, 5, 40])
        names = random.choice(NAMES, random.integers(2, 6), replace=False)
        frame = pd.DataFrame({name: ordinary_column(random, rows) for name in names})
        frame = frame.dropna(how="all")
        mark = str(random.choice(list(",;\t|")))
        text = frame.to_csv(
            index=False,
            sep=mark,
            decimal="," if mark == ";" else ".",
            quoting=csv.QUOTE_ALL if random.random() < 0.3 else csv.QUOTE_MINIMAL,
            lineterminator=str(random.choice(["\n", "\r\n"])),
        )
        Path(f"{number}.csv").write_bytes((random.choice(preambles) + text).encode())
        frames.append(frame)
    code = f"""local all = {{}}
      for number = 0, {len(frames) - 1} do
        local ds = ts.open(number .. '.csv')
        for _, key in ipairs(ds:keys()) do all[number .. ' ' .. key] = ds[key]:read() end
      end
      ts.save('all.npz', all)"""
    output_of(code)
    got = np.load("all.npz")
    assert set(got) == {f"{n} {name}" for n, frame in enumerate(frames) for name in frame}
    for number, frame in enumerate(frames):
        for name in frame:
            key = f"{number} {name}"
            assert_same(got[key], frame[name].to_numpy(), key)
