"""Tables that are read from their file a window at a time, against pandas."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
from harness import error_of, output_of, tshell

REPEATS = 40


def parts():
    """A header, and 400 kB of rows, whose texts have quotes, line breaks and letters of two bytes."""
    random, count = np.random.default_rng(0), 2200
    words = ["a", 'say "b"', "c, d", "#e\nf", "\u00e9" * 300, "g\r\n" * 100]
    table = pd.DataFrame(
        {"id": np.arange(count), "x": random.normal(size=count), "s": random.choice(words, count)}
    )
    table["code"] = ["7"] * (count - 1) + ["x7"]  # which needs the second pass
    return table.to_csv(index=False).split("\n", 1)


@pytest.mark.parametrize(
    ("above", "below"), [("", ""), ("\ufeff# A comment\n", "\nSource: a survey\n")]
)
def test_a_large_table_is_read_in_windows(above, below):
    header, rows = parts()
    long_row = '1,2.5,"' + "long\n" * 500000 + '",7\n'
    body = rows * (REPEATS // 2) + long_row + rows * (REPEATS // 2)
    with open("plain.csv", "w", newline="") as plain, open("t.csv", "w", newline="") as file:
        plain.write(f"{header}\n{body}")
        file.write(f"{above}{header}\n{body}{below}")
    done = tshell("-e", "ts.save('t.nc', ts.open('t.csv'))")
    assert done.returncode == 0, done.stderr
    expected = pd.read_csv("plain.csv", dtype={"code": str}, float_precision="round_trip")
    with netCDF4.Dataset("t.nc") as got:
        for name in expected:
            assert got[name][:].tolist() == expected[name].tolist(), name


def test_faults_in_the_middle_are_named_by_their_line():
    rows = b"1,2.5,some text that fills the row up\n" * 250000
    for bad, message in [
        (b"1,2,3,4\n", "line 250002 has 4 cells"),
        (b"1,2,\xe9\n", "line 250002 is not UTF-8"),
    ]:
        with open("t.csv", "wb") as file:
            file.write(b"a,b,c\n" + rows + bad + rows)
        assert message in error_of("ts.open('t.csv')")
    assert output_of("#ts.open('t.csv', {encoding = 'latin1'}).a") == "500001"
