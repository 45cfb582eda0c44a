"""Compares what debuggers print for the tensors of debuggee.cpp with that program's own lines."""

import os
import re
import unittest

from session import DEBUGGEE, HERE, INVALID, SCRIPTS, Session, printed

LINE = (
    "tensor[3] x∈[0., 2.000] μ=1.000 σ=1.000 grad={ x∈[1.000, 1.000] μ=1.000 σ=0. } "
    "[0., 1.000, 2.000]"
)
LARGE = "tensor[1000000] 3.81 MiB x∈[0. |██████████| 1.000e+06] μ=5.000e+05 σ=2.887e+05"
LOCAL = "tensor grad (non-leaf) torch::autograd::CppNode<(anonymous namespace)::Maß> 3.000"
STOP = ["break checkpoint", "run", "up"]


class Samples(Session):
    def print_samples(self):
        count = "int(gdb.parse_and_eval('samples._M_impl._M_finish - samples._M_impl._M_start'))"
        return f"python [gdb.execute(f'print first_sample[{{i}}]') for i in range({count})]"

    def assert_samples(self, lines):
        expected = self.expected.read_text(encoding="utf-8").splitlines()
        self.assertGreater(len(expected), 200)
        self.assertEqual([pair for pair in zip(lines, expected) if pair[0] != pair[1]], [])
        self.assertEqual(len(lines), len(expected))


class Gdb(Samples):
    def test_the_same_lines_live_and_on_a_core(self):
        core = self.folder / "core"
        self.assert_samples(printed(self.gdb(*STOP, self.print_samples(), f"gcore {core}")))
        commands = ["up", self.print_samples(), "lovely large", "lovely sparse"]
        output = self.gdb(*commands, core=core, symbols=True)
        self.assert_samples(printed(output))
        self.assert_has(
            output, LARGE, "this is a core dump", "<not read: sparse_coo; this is a core"
        )

    def test_forms(self):
        names = ["tensor", "base", "standard", "own", "boxed", "none", "null", "list", "view"]
        output = self.gdb(
            *STOP,
            *(f"print {name}" for name in [*names, "*invalid@3", "pointer", "integer", "large"]),
            "set lovely-limit unlimited",
            "print large",
            "set demangle-style none",
            "print local",
            "info locals",
            "display tensor",
            "display",
        )
        values = printed(output)
        self.assertEqual(values[:6], [LINE] * 5 + ["nullopt"])
        self.assertRegex(values[6], r" 0x0$")
        self.assertEqual(values[7], f"std::vector of 2 = {{{LINE}, tensor undefined}}")
        self.assertEqual(values[8], f"ArrayRef of 2 = {{{LINE}, tensor undefined}}")
        self.assertEqual(values[9], f"{{{INVALID}, {INVALID}, {INVALID}}}")
        self.assertRegex(values[10], "^0x[0-9a-f]+ " + re.escape(LINE))
        self.assertIn("c10::IValue::Tag::Int", values[11])
        self.assertEqual(
            values[12],
            "tensor[1000000] 3.81 MiB <not read: over 65536 elements; use `lovely EXPR`>",
        )
        self.assertEqual(values[13:], [LARGE, LOCAL])
        self.assert_has(output, f"\nown = {LINE}", f"1: tensor = {LINE}")

    def test_backtrace_and_conditional_breakpoint(self):
        source = (HERE / "debuggee.cpp").read_text().splitlines()
        line = 1 + next(i for i, text in enumerate(source) if "BREAK step" in text)
        output = self.gdb(
            *STOP,
            "continue",
            "bt",
            f"break debuggee.cpp:{line} if $lovely_has_nan(loss)",
            "continue",
            "lovely loss",
        )
        frames = re.findall(r"descend \(large=tensor.*not read.*medium=tensor.* μ=(\S+)", output)
        self.assertEqual([round(float(mean)) for mean in frames], list(range(20, -1, -1)))
        self.assertIn("\ntensor[100000] 391 KiB NaN!\n", output)

    def test_command(self):
        output = self.gdb(
            *STOP,
            "catch throw",
            "break malloc",
            "lovely large",
            "lovely -depth 1 sparse",
            "lovely -plain own",
            "lovely -plot large",
            "lovely -chans sparse",
            "lovely -rgb sparse",
            "lovely -describe pointer",
            "set scheduler-locking on",
            "lovely -verbose large",
            "set scheduler-locking off",
            "lovely invalid[2]",
            "lovely integer",
            "lovely list[1]",
            "lovely view[2]",
            "lovely 1",
            "lovely -deep tensor",
            "print $lovely_has_nan(sparse)",
            "help lovely",
            "delete",
            "continue",
            symbols=True,
        )
        self.assert_has(
            output,
            f"\n{LARGE}\ntensor[2, 2] sparse_coo n=4 nnz=2 ",
            "\n  tensor[2] sparse_coo nnz=1 ",
            "\ntensor([0., 1., 2.], requires_grad=True)\n",
            "\nstorage bytes   12\n",
            f"\n{LARGE}\ntensor([0.0000e+00, ",
            INVALID,
            "the value holds no tensor",
            "must be a tensor, but has the type int",
            "-deep is no flag",
            "\ntensor undefined\n",
            "has no element 2",
            "\ntallest bar 12500\n",
            "\n##\n-1.000 [",
            "lovely::rgb: the shape must be [..., C, H, W]",
            "cannot read this tensor: sparse_coo",
            "Usage: lovely",
            "exited normally",
        )

    def test_ascii(self):
        commands = ["print tensor", "lovely tensor", "print local", "lovely local"]
        output = self.gdb(*STOP, *commands, LC_ALL="C")
        self.assertEqual(output.count(LOCAL.replace("ß", r"\xc3\x9f")), 2)
        self.assertEqual(output.count("tensor[3] x in [0., 2.000] mean=1.000 std=1.000 grad="), 2)

    def test_machine_interface(self):
        commands = [
            "-enable-pretty-printing",
            "set may-call-functions off",
            *STOP,
            self.print_samples(),
            "-var-create v * tensor",
            "-var-list-children --all-values v",
            "-var-list-children --all-values v.grad",
            "-stack-list-variables --all-values",
        ]
        launch = [
            *self.gdb_command(symbols=True),
            "--interpreter=mi",
            "--args",
            DEBUGGEE,
            self.expected,
        ]
        escaped = self.execute(launch, "\n".join(commands) + "\n").encode()
        output = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped).decode()
        self.assert_has(
            output,
            f'exp="summary",numchild="0",value="{LINE}"',
            'exp="sizes",numchild="0",value="[3]"',
            'exp="strides",numchild="0",value="[1]"',
            'exp="dtype",numchild="0",value="float32"',
            'exp="device",numchild="0",value="cpu"',
            'exp="summary",numchild="0",value="tensor[3] x∈[1.000, 1.000]',
            f'name="boxed",value="{LINE}',
        )
        console = "".join(re.findall(r'^~"(.*)"$', output, re.MULTILINE)).replace("\\n", "\n")
        self.assert_samples([line.split(" = {")[0] for line in printed(console)])


class Preload(Samples):
    """For a DEBUGGEE that never included lovely/debugger.hpp."""

    def test_sourced_script_and_preloaded_library(self):
        source = f"source {SCRIPTS / 'lovely_gdb.py'}"
        self.assertIn("include lovely/debugger.hpp", self.gdb(source, *STOP, "lovely tensor"))
        outer = self.folder / "outer.py"
        outer.write_text(f"gdb.execute({source!r})")
        self.assertIn("Usage: lovely", self.gdb(f"source {outer}", "help lovely"))
        preload = f"set exec-wrapper env LD_PRELOAD={os.environ['PRELOAD']}"
        for symbols, load in ((True, []), (False, ["sharedlibrary lovely"])):
            commands = [source, preload, *STOP, *load, "frame 1", "print tensor", "lovely large"]
            self.assert_has(self.gdb(*commands, symbols=symbols), f"$1 = {LINE}", LARGE)


class Lldb(Samples):
    def test_the_same_lines(self):
        first = "lldb.debugger.GetSelectedTarget().FindFirstGlobalVariable('first_sample')"
        each = f"{first}.GetChildAtIndex(i, 0, True)"
        count = f"len(open('{self.expected}').readlines())"
        commands = [
            "frame variable tensor pointer list local invalid[0] invalid[2]",
            "frame variable standard own none boxed integer view view[0]",
            f"script _ = [print('$0 =', {each}.GetSummary()) for i in range({count})]",
        ]
        output = self.lldb("checkpoint", *commands)
        self.assert_samples(printed(output))
        self.assert_has(
            output,
            f"tensor = {LINE}",
            f"local = {LOCAL}",
            f"invalid[0] = {INVALID}",
            f"invalid[2] = {INVALID}",
            *(f") {name} = {LINE}" for name in ("standard", "own", "boxed", "view[0]")),
            "none = nullopt",
            "integer = IValue Int",
            f"list = std::vector of 2 {{\n  [0] = {LINE}\n  [1] = tensor undefined\n}}",
            f"view = ArrayRef of 2 {{\n  [0] = {LINE}\n  [1] = tensor undefined\n}}",
        )


if __name__ == "__main__":
    unittest.main()
