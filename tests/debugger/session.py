"""Runs real debuggers over the program in $DEBUGGEE. $GDB chooses the gdb."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = HERE.parent.parent / "include" / "lovely" / "debugger"
DEBUGGEE = os.environ.get("DEBUGGEE", "")
INVALID = "<not a tensor: unconstructed or freed>"


class Session(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.expected = self.folder / "expected"

    def environment(self, **changes):
        return {**os.environ, "LC_ALL": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1", **changes}

    def execute(self, command, stdin="", **environment):
        done = subprocess.run(
            command,
            input=stdin,
            env=self.environment(**environment),
            capture_output=True,
            encoding="utf-8",
            timeout=200,
        )
        output = done.stdout + done.stderr
        self.assertNotRegex(output, "Traceback|Python Exception")
        return output

    def gdb_command(self, symbols):
        # Loading LibTorch's symbols takes most of a session, so users turn it off too.
        settings = [f"add-auto-load-safe-path {DEBUGGEE}", f"set auto-solib-add {int(symbols)}"]
        return [
            os.environ.get("GDB", "gdb"),
            "-q",
            "-nx",
            *(word for text in settings for word in ("-iex", text)),
        ]

    def gdb(self, *commands, core=None, symbols=False, **environment):
        flags = [word for command in commands for word in ("-ex", command)]
        target = [DEBUGGEE, core] if core else ["--args", DEBUGGEE, self.expected]
        return self.execute([*self.gdb_command(symbols), "-batch", *flags, *target], **environment)

    def lldb(self, function, *commands):
        """Runs the commands in the caller of `function`."""
        commands = [
            f"command script import {SCRIPTS / 'lovely_lldb.py'}",
            "settings set target.disable-aslr false",
            f"breakpoint set -n {function}",
            "run",
            "up",
            *commands,
        ]
        flags = [word for command in commands for word in ("-o", command)]
        # Debian's lldb does not find its own Python module, and takes the first Python on PATH.
        packages = os.pathsep.join(
            map(str, Path("/usr/lib").glob("llvm-*/lib/python3.*/dist-packages"))
        )
        launch = [shutil.which("lldb"), "-b", "-x", *flags, "--", DEBUGGEE, self.expected]
        return self.execute(launch, PYTHONPATH=packages, PATH=os.defpath)

    def assert_has(self, output, *parts):
        for part in parts:
            self.assertIn(part, output)


def printed(output):
    return re.findall(r"^\$\d+ = (.*)$", output, re.MULTILINE)
