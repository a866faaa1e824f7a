"""JSON and JSON Lines, judged by pandas and xarray."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from data_tools import assert_dataset, assert_same, read
from harness import error_of, output_of, tshell

FRAME = pd.DataFrame(
    {
        "id": np.array([2**53 + 1, -(2**63), 7]),
        "big": np.array([2**64 - 1, 0, 1], "u8"),
        "x": [1.5, np.nan, -2e-7],
        "ok": [True, False, True],
        "name": ['a "b"\n', "é\U0001f600/", "007"],
        "day": pd.to_datetime(["2020-01-31 00:00:00.000", None, "1969-06-01 12:30:00.250"]),
    }
)
DATASET = xr.Dataset(
    {
        "t": (("time", "x"), np.float32([[0.1, np.nan, np.inf], [4, 5, 6]]), {"units": "K"}),
        "n": ((), 3),
        "code": ("x", ["2020-01-01", "2020-01-02", "2020-01-03"]),
    },
    {"time": pd.date_range("2020", periods=2), "x": [1, 2, 3], "height": ("x", [0.5, 1, 2])},
    {"title": "a run", "levels": [1.5, 2.5]},
)


def assert_frame(got, frame):
    assert list(got) and set(got) == {f"/{name}" for name in frame}
    for name, column in frame.items():
        values, expected = got[f"/{name}"].values, column.to_numpy()
        if got[f"/{name}"].dtype == "datetime":
            values, expected = values.astype("M8[us]"), expected.astype("M8[us]")
        assert_same(values, expected, name)
        assert got[f"/{name}"].dims == ("row",)


def values_of(text, name="a.json", **options):
    Path(name).write_text(text)
    return {path[1:]: v.values.tolist() for path, v in read(name, **options).items()}


def notices(name="a.json"):
    return tshell("-e", f"local _ = ts.open('{name}')").stderr


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
@pytest.mark.parametrize(
    "index", [None, [5, 3, 9], ["u", "v", "w"], pd.date_range("2020", periods=3)]
)
def test_the_forms_of_pandas(orient, index):
    frame = FRAME if index is None else FRAME.set_axis(index)
    frame.to_json("a.json", orient=orient, date_format="iso", indent=None if index is None else 2)
    expected = FRAME if index is None or orient == "records" else frame.reset_index()
    assert_frame(read("a.json"), expected)
    assert_frame(read("a.json", orient=orient), expected)


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson", "a.json", "a.jsonl.gz", "a.json.gz", "a"])
@pytest.mark.parametrize("rows", [2, 3])
def test_lines(name, rows):
    FRAME[:rows].to_json(name, orient="records", lines=True, date_format="iso")
    assert_frame(read(name), FRAME[:rows])
    assert notices(name) == ""


def test_a_list_of_records_that_is_named_as_lines():
    FRAME.to_json("a.jsonl", orient="records", date_format="iso")
    assert_frame(read("a.jsonl"), FRAME)


def test_values_and_series():
    FRAME.to_json("a.json", orient="values", date_format="iso")
    assert_frame(read("a.json"), FRAME.set_axis([f"column_{i}" for i in range(6)], axis=1))
    FRAME.x.to_json("a.json", orient="split")
    assert_frame(read("a.json"), FRAME[["x"]])
    FRAME.x.to_json("a.json")
    assert_same(read("a.json")["/__values__"].values, FRAME.x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_times_as_counts(unit):
    frame = FRAME[["day"]].rename(columns={"day": "date"})
    frame.to_json("a.json", date_format="epoch", date_unit=unit)
    assert "date_unit" in notices() or unit == "ns"
    assert_frame(read("a.json", date_unit=unit), frame)
    frame.dropna().set_index("date").assign(a=1).to_json(
        "b.json", date_format="epoch", date_unit=unit
    )
    assert_frame(
        read("b.json", date_unit=unit), pd.DataFrame({"index": frame.date.dropna(), "a": 1})
    )
    assert "date_unit" in error_of("ts.open('a.json', {dtype = 'datetime'})")


def test_missing_keys_and_nested_objects():
    rows = [
        {"a": 1, "p": {"x": 1.5, "q": {"y": 2}}},
        {"p": None},
        {"b": 2, "p": {"x": None}, "a": 3},
    ]
    Path("a.json").write_text(json.dumps(rows))
    assert_frame(read("a.json"), pd.json_normalize(rows).drop(columns="p").astype(float))
    columns = {"a": {"3": 1, "5": 2}, "b": {"5": 3, "7": 4}}
    Path("a.json").write_text(json.dumps(columns))
    assert_frame(read("a.json"), pd.read_json("a.json").reset_index())


@pytest.mark.parametrize(
    "text, expected",
    [
        ("[[1, 2], [3, 4]]", {"__values__": [[1, 2], [3, 4]]}),
        ("[[[true]], [[false]]]", {"__values__": [[[True]], [[False]]]}),
        ('[1, "Infinity", -Infinity]', {"__values__": [1.0, np.inf, -np.inf]}),
        ('\ufeff{"a": [1, 2], "b": ["x", null]}\r\n', {"a": [1, 2], "b": [b"x", b""]}),
        ('[{"e": [1, 2]}, {"e": [3, 4.5]}]', {"e": [[1, 2], [3, 4.5]]}),
        ('{"n": 2, "data": [{"a": 1}], "m": {"u": 0}}', {"n": 2, "data/a": [1], "m/u": 0}),
        ('{"a": 1}\n\n{"\\u0061": 2}', {"a": [1, 2]}),
        ('["2020-01-31T12:00:00+02:00"]', {"__values__": ["2020-01-31T10:00:00"]}),
        ('["2020", "12"]', {"__values__": ["2020", "12"]}),
        ("[]", {}),
    ],
)
def test_plain_values(text, expected):
    got = values_of(text)
    assert got.keys() == expected.keys()
    for name in got:
        assert_same(np.array(got[name]), expected[name])
    assert notices() == ""


@pytest.mark.parametrize(
    "cells, expected, notice",
    [
        ("9007199254740993, null", ["9007199254740993", ""], "would round"),
        ("9007199254740993, 0.5", ["9007199254740993", "0.5"], "would round"),
        ("-1, 18446744073709551615", ["-1", "18446744073709551615"], "would round"),
        ('1, "x"', ["1", "x"], "mixes"),
        ("[1, 2], [3]", ["[1, 2]", "[3]"], "different shapes"),
    ],
)
def test_doubt_loses_nothing_and_is_told(cells, expected, notice):
    assert_same(np.array(values_of(f"[{cells}]")["__values__"]), expected)
    assert notice in notices()


def test_names_on_both_sides_are_a_doubt():
    text = '{"a": {"u": 1, "v": 2}, "b": {"u": 3, "v": 4}}'
    assert values_of(text)["a"] == [1, 2] and "orient" in notices()
    assert values_of(text, orient="index")["u"] == [1, 3]
    assert values_of(text, orient="groups")["b/u"] == 3


def test_numbers_on_both_sides_are_a_doubt():
    assert values_of('{"0": {"0": 1, "1": 2}, "1": {"0": 3, "1": 4}}')["0"] == [1, 2]
    assert "orient" in notices()
    values_of('{"a": {"1577836800000": 1, "1577923200000": 2}}')
    assert "date_unit" in notices()


def test_ts_json_keeps_variables_with_reserved_names():
    Path("a.json").write_text('[{"attrs": 1, "dims": 2}]')
    assert json.loads(output_of("ts.json(a)", "a.json")) == {"attrs": [1], "dims": [2]}


def test_dtypes():
    text = '[{"id": "18446744073709551615", "d": "2020-01-01", "n": 300}]'
    assert values_of(text, dtype={"id": "uint64"})["id"] == [2**64 - 1]
    assert read("a.json", dtype={"d": "string"})["/d"].dtype == "string"
    assert "'300' cannot be read as int8" in error_of("ts.open('a.json', {dtype = {n = 'int8'}})")
    assert "no column named 'm'" in error_of("ts.open('a.json', {dtype = {m = 'int8'}})")


@pytest.mark.parametrize(
    "text, message",
    [
        ('[{"a": 1},\n{"a": 2', "line 2: the JSON ends too soon"),
        ('{"a": 1}\n{"a": 2}\n{"a"', "line 3: the JSON ends too soon"),
        ('[{"a": 1, "a": 2}]', "'a' is repeated"),
        ('{"a": {"0": 1, "1": 2, "0": 3}}', "'0' is repeated"),
        ('[{"a.b": 1, "a": {"b": 2}}]', "would be named 'a.b'"),
        ("[1.234.567]", "misspelt"),
        ('{"a": 1,\n}', "line 2: JSON allows no comma"),
        ("// a\n[1]", "no comments"),
        ("[1] 2", "more after"),
        ("[" * 100_000, "nested too deeply"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested more than"),
        ("\n".join(f'{{"k{i}": 1}}' for i in range(20_000)), "so little in common"),
        (json.dumps([{f"k{i}": 1 for i in range(2**18 + 1)}]), "262,144 columns"),
    ],
    ids=lambda text: text[:12],
)
def test_refusals(text, message):
    Path("a.json").write_text(text)
    assert message in error_of("ts.open('a.json')")


def test_the_form_of_xarray():
    ds = DATASET.drop_vars("code").astype("f8")
    Path("a.json").write_text(json.dumps(ds.to_dict(), default=str))
    assert_dataset(read("a.json"), ds)
    output_of("ts.save('a.nc', a)", "a.json")
    xr.testing.assert_identical(xr.load_dataset("a.nc"), ds)
    Path("b.json").write_text(json.dumps(ds.t.to_dict(), default=str))
    assert_dataset(read("b.json"), ds[["t"]])


def test_a_dataset_reads_back_the_same():
    days = xr.date_range("2001-02-29", periods=2, calendar="360_day").values
    below = xr.Dataset({"e": (("a", "b"), np.ones((0, 2), "i1")), "when": ("w", days)})
    tree = xr.DataTree.from_dict({"/": DATASET, "/g": below})
    tree.to_netcdf("a.nc")
    output_of("ts.save('b.json', a); ts.save('c.nc', ts.open('b.json'))", "a.nc")
    xr.testing.assert_identical(xr.load_datatree("c.nc"), tree)
    assert read("b.json")["/t"].dtype == "float32"
    document = json.loads(Path("b.json").read_text(), parse_constant=pytest.fail)
    theirs = xr.Dataset.from_dict(document)
    xr.testing.assert_identical(
        theirs.t.astype("f4").drop_vars("time"), DATASET.t.drop_vars("time")
    )


@pytest.mark.parametrize("name", ["b.json", "b.jsonl", "b.json.gz", "b.jsonl.gz"])
def test_a_table_reads_back_the_same(name):
    frame = FRAME.assign(text=["2020-01-01"] * 3, word=["NaN"] * 3, whole=[1.0, 2, 3])
    np.savez(
        "a.npz", **{k: v.to_numpy(str if v.dtype.kind == "O" else None) for k, v in frame.items()}
    )
    output_of(f"ts.save('{name}', a)", "a.npz")
    assert_frame(read(name), frame)
    theirs = pd.read_json(name, lines="jsonl" in name, dtype=False)
    theirs["day"] = pd.to_datetime(theirs.day)
    pd.testing.assert_frame_equal(theirs, frame, check_dtype=False)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("shape", [(5,), (2, 1, 3), (700, 900)])
def test_a_tensor_reads_back_the_same(name, shape):
    x = np.random.default_rng(0).standard_normal(shape, "f4")
    np.save("x.npy", x)
    output_of(f"ts.save('{name}', x)", "x.npy")
    text = Path(name).read_text()
    rows = json.loads(text) if name == "a.json" else list(map(json.loads, text.splitlines()))
    assert_same(np.array(rows), x.astype("f8"))
    assert_same(read(name)["/__values__"].values, x.astype("f8"))


def test_what_only_the_full_form_holds():
    x = np.complex64([1 + 2j, -0.5j])
    np.save("x.npy", x)
    output_of("ts.save('a.json', x)", "x.npy")
    assert_same(read("a.json")["/__values__"].values, x)
    assert "is complex" in error_of("ts.save('a.jsonl', x)", "x.npy")
    assert "along the rows" in error_of("ts.save('a.jsonl', {a = {1, 2}, b = {1}})")


def test_ts_json_is_exact_and_silent():
    x = np.array([2**64 - 1, 2**53 + 1], "u8")
    np.savez("a.npz", u=x, i=x.view("i8") - 2**62, c=[1 + 2j])
    done = tshell("-e", "ts.json(a)", "a.npz")
    expected = {"u": x.tolist(), "i": (x.view("i8") - 2**62).tolist(), "c": ["1.0+2.0j"]}
    assert (json.loads(done.stdout), done.stderr) == (expected, "")


def test_ts_json_of_long_integers_with_a_fill_value():
    x = np.array([2**53 + 1, -1])
    xr.Dataset({"v": ("x", x, {"_FillValue": -1})}).to_netcdf("a.nc")
    assert json.loads(output_of("ts.json(a)", "a.nc")) == {"v": [2**53 + 1, None]}


@pytest.mark.parametrize("name, delimiter", [("a.csv.gz", ","), ("a.TSV.gz", "\t")])
def test_saving_tables_in_gzip(name, delimiter):
    rows = 300_000  # more than one member holds
    output_of(f"ts.save('{name}', {{a = ts.arange({rows}), b = ts.arange({rows}) * 1000003}})")
    frame = pd.DataFrame({"a": np.arange(rows), "b": np.arange(rows) * 1000003})
    pd.testing.assert_frame_equal(pd.read_csv(name, sep=delimiter), frame)
    assert_frame(read(name), frame)


def test_bytes_that_are_not_text_are_not_changed():
    assert "only UTF-8" in error_of(r"ts.save('a.json', {s = ts.tensor{'caf\xe9'}})")
    assert not Path("a.json").exists()
