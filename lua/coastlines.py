"""Prints lua/tshell/plot/coastline_data.lua from Natural Earth's land at 1:50 million.

    python3 lua/coastlines.py /usr/share/magics/50m/ne_50m_land.shp

Debian's libmagics++-data has that file.
"""

import math
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

Point = tuple[float, float]

UNITS_IN_DEGREE = 50
TOLERANCE, SMALLEST_ISLAND, SMALLEST_LAKE = 0.05, 0.15, 3  # in degrees

HEADER = """\
-- The coastlines of the world, from Natural Earth's land at 1:50 million (naturalearthdata.com,
-- version 2.0.0), which is in the public domain. lua/coastlines.py thins them and writes this file.
return [==["""


def rings(data: bytes) -> Iterator[list[Point]]:
    at = 100
    while at < len(data):
        parts, count = struct.unpack_from("<ii", data, at + 44)
        starts = [*struct.unpack_from(f"<{parts}i", data, at + 52), count]
        points = list(struct.iter_unpack("<dd", data[at + 52 + 4 * parts :][: 16 * count]))
        for first, past in zip(starts, starts[1:], strict=False):
            yield points[first:past]
        at += 8 + 2 * struct.unpack_from(">i", data, at + 4)[0]


def shores(ring: list[Point]) -> Iterator[list[Point]]:
    """Without the cuts along the date line and the South Pole."""
    line = ring[:1]
    for before, point in zip(ring, ring[1:], strict=False):
        if all(abs(x) > 179.99 or y < -89.9 for x, y in (before, point)):
            yield line
            line = []
        line.append(point)
    yield line


def thinned(line: list[Point]) -> list[Point]:
    """By the method of Douglas and Peucker."""
    (x0, y0), (x1, y1) = line[0], line[-1]
    length = math.hypot(x1 - x0, y1 - y0)
    distances = [
        abs((x - x0) * (y1 - y0) - (y - y0) * (x1 - x0)) / length
        if length
        else math.hypot(x - x0, y - y0)
        for x, y in line
    ]
    if max(distances) <= TOLERANCE:
        return [line[0], line[-1]]
    farthest = distances.index(max(distances))
    return thinned(line[: farthest + 1])[:-1] + thinned(line[farthest:])


def encoded(step: int) -> str:
    number, text = 2 * step if step >= 0 else -2 * step - 1, ""
    while number >= 32:
        text += chr(63 + 32 + number % 32)
        number //= 32
    return text + chr(63 + number)


def main() -> None:
    text = ""
    for ring in rings(Path(sys.argv[1]).read_bytes()):
        is_lake = sum(a[0] * b[1] - a[1] * b[0] for a, b in zip(ring, ring[1:], strict=False)) > 0
        smallest = SMALLEST_LAKE if is_lake else SMALLEST_ISLAND
        for line in shores(ring):
            if len(line) > 1 and max(math.dist(line[0], p) for p in line) > smallest:
                before = (0, 0)
                for x, y in thinned(line):
                    here = round(x * UNITS_IN_DEGREE), round(y * UNITS_IN_DEGREE)
                    text += encoded(here[0] - before[0]) + encoded(here[1] - before[1])
                    before = here
                text += ";"
    print(HEADER, *(text[at : at + 120] for at in range(0, len(text), 120)), "]==]", sep="\n")


if __name__ == "__main__":
    main()
