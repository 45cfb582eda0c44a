"""Counts the fused kernels' instructions for each element, from their disassembly.

The count is that of the shortest way round the loop that loads 16 bytes at a time, which is the way
that contiguous finite data takes. Arguments: the program cuda_cubin, and nvdisasm.
"""

import re
import subprocess
import sys
import tempfile
from collections import deque

BATCH = {"float32": 32, "bfloat16": 32, "float64": 8, "int64": 8}


def kernels(dtype, architecture):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        subprocess.run([sys.argv[1], dtype, architecture], stdout=cubin, check=True)
        text = subprocess.check_output([sys.argv[2], "--print-code", cubin.name], text=True)
    sections = re.split(r"\.section\s+\.text\.(\w+)", text)
    return dict(zip(sections[1::2], sections[2::2]))


def shortest_loop(text):
    code, labels = [], {}
    for label, instruction in re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?);", text, re.M):
        if label:
            labels[label] = len(code)
        else:
            code.append(instruction)

    def successors(index):
        branch = re.search(r"\bBRA\b(.*)`\((\.L\w+)\)", code[index])
        if branch:
            yield labels[branch[2]]
        is_conditional = code[index].startswith("@") or (branch and branch[1].strip())
        if is_conditional or not re.match(r"BRA|EXIT|RET", code[index]):
            yield index + 1

    def loop_through(start):
        distances, waiting = {}, deque([(start, 0)])
        while waiting and start not in distances:
            index, distance = waiting.popleft()
            for following in successors(index):
                if following < len(code) and following not in distances:
                    distances[following] = distance + 1
                    waiting.append((following, distance + 1))
        return distances.get(start, len(code))

    return min(
        loop_through(i) for i, line in enumerate(code) if re.search(r"LDG?\.E\S*\.128", line)
    )


def main():
    print("| dtype | Architecture | Scan | Count | Both |")
    for dtype, batch in BATCH.items():
        for architecture in ("80", "90"):
            texts = kernels(dtype, architecture)
            scan, count = (shortest_loop(texts[f"lovely_{k}"]) / batch for k in ("scan", "count"))
            print(
                f"| {dtype} | sm_{architecture} | {scan:.1f} | {count:.1f} | {scan + count:.1f} |"
            )
            assert not re.search(r"\b(STL|LDL)\b", "".join(texts.values())), "it spills"
            assert batch == 8 or scan + count <= 20


if __name__ == "__main__":
    main()
