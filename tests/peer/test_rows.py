"""Tables, and lists of nodes, print as rows."""

import io
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from harness import ROOT, error_of, output_of


def test_a_table_shows_the_ends_that_pandas_does():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=100), "n": range(100)})
    table["share"] = np.where(table.n == 2, np.nan, table.n / 8)
    table["name"] = [f"s{i}" for i in range(100)]
    table.to_csv("a.csv", index=False)
    for code, expected in [("a", table), ("a:sortby('n', {ascending = false})", table[::-1])]:
        heading, names, dtypes, *rows = output_of(code, "a.csv").splitlines()
        assert heading.endswith(": 100 rows, 4 columns")
        assert dtypes.split() == ["datetime", "int64", "float64", "string"]
        assert set(rows.pop(5).split()) == {"..."}
        shown = pd.read_csv(io.StringIO("\n".join([names, *rows])), sep=r"\s+", parse_dates=["day"])
        ends = pd.concat([expected.head(), expected.tail()], ignore_index=True)
        assert list(shown.pop("row")) == [0, 1, 2, 3, 4, 95, 96, 97, 98, 99]
        pd.testing.assert_frame_equal(shown, ends, check_dtype=False)


def test_a_wide_table_fits_and_names_what_it_leaves_out():
    columns = {"text": ["long " * 40, "\x1b[2Jtwo\nlines"]} | {f"c{i}": [i, 1e6] for i in range(12)}
    pd.DataFrame(columns).to_csv("a.csv", index=False)
    shown = output_of("a", "a.csv", env={"COLUMNS": "60"})
    assert max(map(len, shown.splitlines())) <= 60 and "\x1b" not in shown
    assert all(name in shown for name in columns) and "more columns:" in shown


def test_statistics_of_a_table_print_their_values():
    Path("a.csv").write_text("city,t\nOslo,1\nRome,20\nOslo,4\n")
    assert output_of("a:groupby('city'):mean()", "a.csv").split()[-4:] == [
        "Oslo",
        "2.5",
        "Rome",
        "20.0",
    ]
    for code in ("a:isel{row = a.t:greater(2)}", "ts.concat({a, a}, 'row'):tail(2)"):
        assert output_of(code, "a.csv").split()[-6:] == ["0", "Rome", "20", "1", "Oslo", "4"]
    assert output_of("a:isel{row = 1}", "a.csv").split()[-2:] == ["=", "20"]
    assert "no one length" in error_of("#a", "a.csv")
    assert output_of("a.t * 2", "a.csv").endswith("[ 2, 40,  8]")


def test_printing_runs_none_of_the_users_code():
    lazy = "ts.dataset{t = {dims = {'x'}, shape = {2}, dtype = 'float32', read = os.exit}}"
    assert "1 member" in output_of(lazy) and "lazy" in output_of(lazy + ".t * 2")
    applied = "ts.dataset{t = {'x', {1, 2}}}.t:apply(function(x) assert(not made); return x end)"
    assert "lazy" in output_of(f"v = {applied}; made = true; return v")


def test_nodes_have_a_row_each():
    nodes = onnx.load(ROOT / "examples/digits.onnx").graph.node
    rows = output_of("digits.nodes", ROOT / "examples/digits.onnx").splitlines()[1:]
    for place, (row, node) in enumerate(zip(rows, nodes, strict=True), 1):
        assert row.replace(",", "").split() == [
            str(place),
            node.op_type,
            node.name or f"{node.op_type}_{place - 1}",
            *node.input,
            "->",
            *node.output,
        ]
