"""Compares what debuggers make of the values in containers.cpp with that program's own results."""

import ast
import json
import re
import struct
import subprocess
import sys
import threading
import unittest
from types import SimpleNamespace

from session import DEBUGGEE, INVALID, SCRIPTS, Session, printed

STOP = ["break among_containers", "run", "up"]
X = "tensor[3] x∈[0., 2.000] μ=1.000 σ=1.000 [0., 1.000, 2.000]"
ODD_NAME = r'a "b"\x0a\xff重'


def safetensors_in(path):
    raw = path.read_bytes()
    end = 8 + struct.unpack("<Q", raw[:8])[0]
    return json.loads(raw[8:end]), raw[end:]


def npy_in(path):
    raw = path.read_bytes()
    end = 10 + struct.unpack("<H", raw[8:10])[0]
    return raw[:8], ast.literal_eval(raw[10:end].decode()), raw[end:]


class Containers(Session):
    def setUp(self):
        super().setUp()
        self.expected = self.folder

    def answers(self, *commands, core=None):
        """What each command prints, errors included."""
        run = "exec('try: gdb.execute(c)\\nexcept gdb.error as e: print(e)')"
        marked = [
            f"python c = {command!r}; print('<<<'); {run}; print('>>>')" for command in commands
        ]
        output = self.gdb(*(["up"] if core else STOP), *marked, core=core, symbols=bool(core))
        return dict(zip(commands, re.findall(r"<<<\n(.*?)>>>", output, re.DOTALL)))

    def assert_answers(self, patterns, core=None):
        answers = self.answers(*patterns, core=core)
        for command, pattern in patterns.items():
            self.assertRegex(answers[command], re.compile(pattern, re.DOTALL), command)


class Gdb(Containers):
    def test_tables_are_those_of_the_program(self):
        tables = {
            name: name
            for name in ("model", "head", "params", "list", "activations", "hashed", "by_step")
        }
        tables |= dict.fromkeys(["shared", "self", "*self"], "model")
        tables |= dict.fromkeys(["linear", 'model["head"]', 'self["head"]', "pairs[0][1]"], "head")
        answers = self.answers(*(f"lovely {expression}" for expression in tables))
        for expression, name in tables.items():
            self.assertEqual(
                answers[f"lovely {expression}"], (self.folder / name).read_text("utf-8"), expression
            )

    def test_picking_and_refusals(self):
        self.assert_answers(
            {
                'lovely model["body.0.weight"]': r"^tensor\[64, 4\] n=256 .* grad=\{",
                'lovely -plain activations["relu"]': re.escape("tensor([0., 1., 2.])"),
                'lovely activations["log of x"]': r"^tensor\[3\] .* -Inf!",
                'lovely model["body"][1]["running_var"]': r"^tensor\[64\] ",
                "lovely by_step[10][0]": "^" + re.escape(X),
                'lovely activations["absent"]': 'has no element "absent"',
                "print activations._M_t._M_impl._M_node_count": "= 2\n",
                "lovely small": re.escape(ODD_NAME),
                "lovely no_tensors": "no tensors|total: 0",
                "lovely opaque": "not shown: 0.*cannot look into debuggee::Tagged",
                "lovely trainer": "must be a tensor, but has the type const debuggee::Trainer",
                "lovely -plot model": "needs one tensor",
                "lovely activations[present]": "^" + re.escape(X),
                "lovely activations[absent]": "has no element absent",
                "lovely list[end]": "has no element end",
                "lovely list[end - 1]": r"^tensor\[2, 64\] ",
                "lovely by_step[-1][0]": "^" + re.escape(X),
                "lovely swapped[0]": "^" + re.escape(X),
                'lovely swapped["1"]': "^" + re.escape(X),
                "lovely item": "^" + re.escape(X),
                "lovely numbers": "must be a tensor",
                "lovely unset": "the holder of a module is empty",
                "lovely invalid_map": INVALID,
                "lovely invalid_module": INVALID,
                "print *invalid_map": "<not a map of tensors",
                "print $lovely_has_nan(list)": "must be a tensor",
            }
        )

    def test_print(self):
        values = printed(self.gdb(*STOP, "print small", "print hashed", "print activations"))
        self.assertEqual(
            values[0], f'OrderedDict of 2 = {{["x"] = {X}, ["{ODD_NAME}"] = tensor undefined}}'
        )
        self.assertEqual(values[1], f'std::unordered_map of 1 = {{["x"] = {X}}}')
        self.assertRegex(values[2], r'^std::map of 2 = \{\["log of x"\] = .*, \["relu"\] = ')

    def test_compare(self):
        self.assert_answers(
            {
                "lovely -compare x y": r"^not close: 1 of 3 differ.*error 5.000e-01 at \[2\]",
                'lovely -compare x , activations[ "relu" ]': "^close",
                'lovely -compare x activations["log of x"]': "^not close",
                "lovely -compare model params": "^extra: .*running_mean.*not close",
                "lovely -compare model shared": "^close: 0 of 9 tensors",
                "lovely -compare model other": "^body.0.weight: not close",
                "lovely -compare opaque opaque": "\nnot close: no tensor was compared",
                "lovely -compare x": "takes two expressions",
                "lovely -compare -plot x y": "take no other flag",
            }
        )

    def test_saving_live_and_from_a_core(self):
        core = self.folder / "core"
        self.gdb(*STOP, f"gcore {core}")
        for source in (None, core):
            out = self.folder / f"saved from {source and source.name}"
            out.mkdir()
            self.assert_answers(
                {
                    f'lovely -save "{out}/awkward" awkward': "^saved ",
                    f'lovely -save "{out}/model" model': "^saved ",
                    f'lovely -save "{out}/x.npy" x': "^saved ",
                    f'lovely -save "{out}/one" model["head.weight"]': "^saved ",
                    f'lovely -save "{out}/sparse" sparse': "is sparse_coo" if source else "^saved ",
                    f'lovely -save "{out}/x.npy" list': "must hold one tensor",
                    f'lovely -save "{out}/x.pt" x': "must not name another format",
                    f'lovely -save "{out}/opaque" opaque': "must see all of the value",
                    f'lovely -save "{out}/absent/x" x': "No such file or directory",
                },
                source,
            )
            for name in ("awkward", "model"):
                self.assertTrue(
                    safetensors_in(out / name)
                    == safetensors_in(self.folder / f"{name}.safetensors"),
                    (name, source),
                )
            self.assertEqual(npy_in(out / "x.npy"), npy_in(self.folder / "x.npy"))
            self.assertEqual(safetensors_in(out / "one")[0]["head.weight"]["shape"], [2, 64])
        self.assert_answers(
            {
                "lovely model": r"^body.0.weight +tensor\[64, 4\] .*\nsteps +tensor .*core dump",
                'lovely activations["relu"]': "^" + re.escape(X),
                "lovely -compare x y": "must call into the program, but this is a core dump",
            },
            core,
        )


class Dap(Containers):
    """Speaks the Debug Adapter Protocol, which gdb has from version 14."""

    def setUp(self):
        super().setUp()
        command = [*self.gdb_command(symbols=False), "--interpreter=dap"]
        self.adapter = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment()
        )
        watchdog = threading.Timer(200, self.adapter.kill)
        watchdog.start()
        for cleanup in (watchdog.cancel, self.adapter.communicate, self.adapter.kill):
            self.addCleanup(cleanup)
        self.messages = []
        self.sent = 0

    def send(self, command, **arguments):
        self.sent += 1
        body = json.dumps(
            {"seq": self.sent, "type": "request", "command": command, "arguments": arguments}
        )
        self.adapter.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self.adapter.stdin.flush()

    def wait_for(self, **fields):
        while not (found := [m for m in self.messages if fields.items() <= m.items()]):
            length = int(self.adapter.stdout.readline().split(b":")[1])
            self.adapter.stdout.readline()
            self.messages.append(json.loads(self.adapter.stdout.read(length)))
        self.assertTrue(found[0].get("success", True), found[0])
        return found[0].get("body")

    def request(self, command, **arguments):
        self.send(command, **arguments)
        return self.wait_for(request_seq=self.sent)

    def children(self, parent):
        listed = self.request("variables", variablesReference=parent["variablesReference"])
        return {child["name"]: child for child in listed["variables"]}

    def test_panes_and_console(self):
        self.request("initialize", adapterID="gdb")
        self.wait_for(event="initialized")
        self.send("launch", program=DEBUGGEE, args=[str(self.folder)])
        self.request("setFunctionBreakpoints", breakpoints=[{"name": "among_containers"}])
        self.request("configurationDone")
        thread = self.wait_for(event="stopped")["threadId"]
        frame = self.request("stackTrace", threadId=thread, levels=2)["stackFrames"][1]["id"]
        scopes = self.request("scopes", frameId=frame)["scopes"]
        variables = self.children(next(scope for scope in scopes if scope["name"] == "Locals"))

        self.assertEqual(variables["x"]["value"], X)
        rows = {name: row["value"] for name, row in self.children(variables["x"]).items()}
        self.assertEqual(
            rows,
            {"summary": X, "sizes": "[3]", "strides": "[1]", "dtype": "float32", "device": "cpu"},
        )
        self.assertEqual(variables["small"]["value"], "OrderedDict of 2")
        shown = {name: row["value"] for name, row in self.children(variables["small"]).items()}
        self.assertEqual(shown, {'["x"]': X, f'["{ODD_NAME}"]': "tensor undefined"})
        table = self.request("evaluate", expression="lovely params", context="repl", frameId=frame)
        self.assertEqual(table["result"], (self.folder / "params").read_text("utf-8"))


class Lldb(Containers):
    def test_names_and_lines(self):
        output = self.lldb(
            "among_containers", "frame variable small hashed activations *invalid_map"
        )
        self.assert_has(
            output,
            f'small = OrderedDict of 2 {{\n  ["x"] = {X}\n  ["{ODD_NAME}"] = tensor undefined\n}}',
            f'hashed = std::unordered_map of 1 {{\n  ["x"] = {X}\n}}',
            'activations = std::map of 2 {\n  ["log of x"] = tensor[3]',
            "<not a container of tensors",
        )


class TypeInformation(unittest.TestCase):
    def test_the_top_bit_of_a_name_is_no_part_of_its_address(self):
        sys.dont_write_bytecode = True
        sys.path.append(str(SCRIPTS))
        from lovely_memory import Reader

        # An object at 8 points to its virtual table at 24, which follows its type's address.
        words = [0, 24, 32, 0, 0, 48 | 1 << 63]
        memory = struct.pack("<6Q", *words) + b"3Net\0"
        target = SimpleNamespace(
            read=lambda start, size: memory[start : start + size], demangled=str
        )
        self.assertEqual(Reader(target, 0).class_of(8), "3Net")


if __name__ == "__main__":
    unittest.main()
