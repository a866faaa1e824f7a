"""What the prompt leaves on a screen, as a terminal emulator sees it: colour, keys and the pager."""

import os
import time
from pathlib import Path

import pexpect
import pyte
import pytest
from harness import TSHELL

UP, DOWN, LEFT, HOME, ALT_ENTER = "\x1b[A", "\x1b[B", "\x1b[D", "\x01", "\x1b\r"


class Screen:
    def __init__(self, **env):
        self.screen = pyte.Screen(30, 12)
        self.stream = pyte.Stream(self.screen)
        usual = {
            name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "PAGER")
        }
        env = {**usual, "TERM": "xterm", "LANG": "C.UTF-8", "LC_ALL": "C.UTF-8", **env}
        self.child = pexpect.spawn(TSHELL, ["-q"], env=env, encoding="utf-8", dimensions=(12, 30))
        self.child.delaybeforesend = None
        self.until(lambda: self.lines() == ["ts>"])

    def lines(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip().split("\n")

    def coloured(self, colour):
        cells = (self.screen.buffer[y][x] for y in range(12) for x in range(30))
        return "".join(cell.data for cell in cells if cell.fg == colour).strip()

    def until(self, holds):
        deadline = time.monotonic() + 60
        while not holds():
            assert time.monotonic() < deadline, self.lines()
            try:
                self.stream.feed(self.child.read_nonblocking(4096, 1))
            except pexpect.TIMEOUT:
                continue

    def type(self, keys, *last_lines):
        self.child.send(keys)
        self.until(lambda: self.lines()[-len(last_lines) :] == list(last_lines))

    def leave(self):
        self.child.send("\x05\x15\x04")
        self.child.expect(pexpect.EOF)
        self.child.close()
        assert self.child.exitstatus == 0


def test_what_is_typed_has_colours():
    s = Screen()
    s.child.send("if x then f('a', 12) end --c")
    s.until(lambda: s.coloured("brown") == "--c")
    assert s.lines() == ["ts> if x then f('a', 12) end -", "-c"]
    assert [s.coloured(c) for c in ("magenta", "blue", "green", "cyan")] == [
        "ifthenend",
        "f",
        "'a'",
        "12",
    ]
    s.child.send(HOME + "--")
    s.until(lambda: s.coloured("brown") == "--if x then f('a', 12) end --c")
    s.until(lambda: (s.screen.cursor.y, s.screen.cursor.x) == (0, 6))
    s.leave()


@pytest.mark.parametrize("length", [23, 24, 25, 26, 27])
def test_colour_leaves_the_text_and_the_cursor_where_readline_put_them(length):
    """Around the end of a row, with wide characters and a second line."""
    keys = "'" + "é" * (length - 3) + "日本' .." + ALT_ENTER + "12" + LEFT
    plain, coloured = Screen(NO_COLOR="1"), Screen()
    plain.type(keys + "0", "102")
    coloured.type(keys + "0", "102")
    coloured.until(lambda: coloured.coloured("cyan") == "102")
    for s in (plain, coloured):
        s.until(lambda s=s: (s.screen.cursor.y, s.screen.cursor.x) == (2, 2))
    assert plain.lines() == coloured.lines() and plain.coloured("green") == ""
    for s in (plain, coloured):
        s.leave()


def test_up_goes_through_a_block_and_seeks_what_has_been_typed():
    s = Screen()
    for entry in ("alpha = 1", "beta = 2", "also = 3", "gamma = 4"):
        s.type(entry + "\r", "ts> " + entry, "ts>")
    s.type("al" + UP, "ts> also = 3")
    s.type(UP, "ts> alpha = 1")
    s.type(DOWN, "ts> also = 3")
    s.type("0\r", "ts> also = 30", "ts>")
    s.type(UP + UP, "ts> gamma = 4")
    s.type(DOWN + DOWN + "1 +" + ALT_ENTER + "2" + UP + "0" + "\r", "12", "ts>")
    s.leave()


def test_a_long_result_goes_to_the_pager():
    s = Screen(PAGER="cat >> paged")
    s.type("('a\\n'):rep(3) .. 'z'\r", "z", "ts>")
    s.type("print(('b\\n'):rep(40) .. 'y')\r", "y", "ts>")
    assert not Path("paged").exists()
    s.type("('c\\n'):rep(40) .. 1\r", "ts> ('c\\n'):rep(40) .. 1", "ts>")
    assert Path("paged").read_text() == "c\n" * 40 + "1\n"
    s.type("?ts\r", "ts> ?ts", "ts>")
    assert "arange" in Path("paged").read_text()
    s.leave()


def test_a_pager_may_quit_before_it_has_read_all():
    s = Screen(PAGER="head -n 1")
    s.type("('one\\n'):rep(1e5)\r", "one", "ts>")
    s.leave()


@pytest.mark.parametrize("pager", ["no-such-pager", ""])
def test_without_a_pager_the_result_is_printed(pager):
    s = Screen(PAGER=pager)
    s.type("('1\\n'):rep(20) .. 2\r", "1", "2", "ts>")
    s.leave()
