"""Plays the manual's transcripts on a terminal, and gives what tshell really shows.

A transcript is a block marked `console`. A line that starts with `$ ` is a command, and one that starts with
`ts> ` or `..> ` is typed at the prompt of the last `tshell` that was started on the page. Every other line is
output. A line of only `...` stands for any lines, such as those that give times.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

from harness import TSHELL
from terminal import Terminal

BLOCK = re.compile(r"^```console\n(.*?)^```", re.M | re.S)
TYPED = re.compile(r"^(?:\$|ts>|\.\.>) .*\n", re.M)
WIDTH = 100

# What is drawn of work that takes over a second, and then erased.
PROGRESS = re.compile(r"[#.]{20} +\d+% [^\x1b]*\x1b\[K|\x1b\[K")


def steps_in(page):
    """Each line that is typed, with the output that the page shows for it."""
    text = "".join(BLOCK.findall(page))
    return list(
        zip([line[:-1] for line in TYPED.findall(text)], TYPED.split(text)[1:], strict=True)
    )


def run_command(command):
    env = {
        "PATH": f"{Path(TSHELL).parent}:{os.environ['PATH']}",
        "COLUMNS": str(WIDTH),
        "LANG": "C.UTF-8",
    }
    done = subprocess.run(
        command,
        shell=True,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.stdout


def play(lines):
    """The output of each."""
    terminal = None
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if not line.startswith("$ "):
            terminal.child.sendline(line[4:])
            shown = terminal.wait("..> " if following.startswith("..> ") else "ts> ").split(
                "\n", 1
            )[1]
        elif following.startswith("ts> "):
            if terminal:
                terminal.leave()
            terminal = Terminal("-q", *shlex.split(line)[2:], size=(24, WIDTH), env={"LC_ALL": ""})
            terminal.child.timeout = 600
            shown = terminal.greeting
        else:
            shown = run_command(line[2:])
        yield re.sub(r" +$", "", PROGRESS.sub("", shown), flags=re.M)
    if terminal:
        terminal.leave()


def agrees(expected, shown):
    parts = re.split(r"^\.\.\.\n", expected, flags=re.M)
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, parts)), shown) is not None
