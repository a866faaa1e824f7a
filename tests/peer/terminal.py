"""tshell on a real pseudo-terminal."""

import os
import re

import pexpect
from harness import TSHELL


class Terminal:
    def __init__(self, *arguments, term="dumb", env=None, size=(24, 200)):
        env = {**os.environ, "TERM": term, "LANG": "C.UTF-8", "TMUX": "", **(env or {})}
        self.child = pexpect.spawn(
            TSHELL,
            list(arguments),
            env={name: value for name, value in env.items() if value},
            encoding="utf-8",
            timeout=60,
            dimensions=size,
        )
        self.child.delaybeforesend = None
        self.greeting = self.wait()

    def wait(self, prompt="ts> "):
        try:
            self.child.expect_exact(prompt)
        except pexpect.EOF as ended:
            self.child.close()
            ended.add_note(f"exit status {self.child.exitstatus}, signal {self.child.signalstatus}")
            raise
        return re.sub(r" {200}\r\x1b\[K|\r|\x1b\[\?2004[hl]", "", self.child.before)

    def enter(self, line, prompt="ts> "):
        """What is printed after the line itself."""
        self.child.sendline(line)
        return self.wait(prompt).split("\n", 1)[1].strip()

    def paste(self, block):
        """What is printed after it has been accepted, which ends bracketed pasting."""
        self.child.sendline(f"\x1b[200~{block}\x1b[201~")
        self.wait("\x1b[?2004l")
        return self.wait().strip()

    def leave(self):
        self.child.sendeof()
        self.child.expect(pexpect.EOF)
        self.child.close()
        assert self.child.exitstatus == 0
