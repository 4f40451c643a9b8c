"""Models the compiled Arm product loops with llvm-mca: python -m bench.arm_loops build-arm

For each loop of a full tile it prints the accesses to the stack, and the share of the multiply-add
peak on each scheduling model. The peak is what that model gives the loop's multiplies alone.
The depthwise kernels are mostly shuffles and loads, so only their spills are counted.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TARGET = 0.85
ITERATIONS = 200  # enough to hide the filling of the pipeline
MULTIPLY_ADDS = {"fmla": 4, "smlal": 4, "smlal2": 4, "sdot": 16, "smmla": 32}
FULL_TILE = 24  # vectors of sums

# LLVM gives Cortex-A72 the A57's model.
IN_ORDER = ("cortex-a53", "cortex-a55", "cortex-a510")
OUT_OF_ORDER = ("cortex-a57", "neoverse-n1", "neoverse-v1", "neoverse-v2")
ARMV8_0 = {"cortex-a53", "cortex-a57"}

# Each loop's level and function, and the cores that lack its instructions.
KERNELS: tuple[tuple[str, str, set[str]], ...] = (
    ("neon", "multiply_floats", set()),
    ("float16", "multiply_halves", ARMV8_0),
    ("neon", "multiply_pairs", set()),
    ("dotprod", "multiply_quads", ARMV8_0),
    ("i8mm", "multiply_quads", ARMV8_0 | {"cortex-a55", "neoverse-n1"}),
)
DEPTHWISE = (("neon", "kernels/depthwise.c.o"), ("dotprod", "dot/depthwise.c.o"))


@dataclass
class Loop:
    instructions: list[str]

    @property
    def multiplies(self) -> list[str]:
        return [line for line in self.instructions if line.split()[0] in MULTIPLY_ADDS]

    @property
    def multiply_adds(self) -> int:
        return sum(
            MULTIPLY_ADDS[line.split()[0]] * (2 if re.match(r"fmla.*8h", line) else 1)
            for line in self.multiplies
        )

    @property
    def sums(self) -> int:
        return len({line.split()[1] for line in self.multiplies})

    @property
    def spills(self) -> int:
        return sum("[sp" in line for line in self.instructions)


def output_of(*command: str, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def disassemble(objdump: str, path: Path, function: str) -> dict[int, str]:
    """A function's instructions by address."""
    listing = output_of(
        objdump, f"--disassemble-symbols={function}", "--no-show-raw-insn", str(path)
    )
    lines = re.findall(r"^ +([0-9a-f]+):\s+(.*?)\s*(?://.*)?$", listing, re.MULTILINE)
    return {int(address, 16): line for address, line in lines}


def inner_loops(code: dict[int, str]) -> Iterator[Loop]:
    """The runs of instructions that end in a branch to their own start, and have no other."""
    block: dict[int, str] = {}
    for address, line in code.items():
        branch = re.fullmatch(r"(.*)0x([0-9a-f]+) <.*>", line)
        block[address] = branch[1] + "." if branch else line
        if branch:
            start = int(branch[2], 16)
            if start in block:
                yield Loop([text for at, text in block.items() if at >= start])
            block = {}


def vector_reloads(code: dict[int, str]) -> int:
    """Loads of whole vectors from the stack, anywhere in a function."""
    return sum(bool(re.match(r"ld\w+\s+q.*\[sp", line)) for line in code.values())


def cycles(mca: str, core: str, instructions: list[str]) -> float:
    report = output_of(
        mca,
        "-mtriple=aarch64",
        f"-mcpu={core}",
        f"-iterations={ITERATIONS}",
        "-all-views=false",
        "-summary-view",
        text="\n".join(instructions),
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def independent(multiplies: list[str]) -> list[str]:
    """The same instructions on 28 sums in turn, so that none waits for another."""
    return [
        re.sub(r"v\d+", f"v{4 + i % 28}", re.sub(r"v\d+", "v0", line), count=1)
        for i, line in enumerate(multiplies * 7)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with an AArch64 build")
    parser.add_argument("--mca", default="llvm-mca-19")
    parser.add_argument("--objdump", default="llvm-objdump-19")
    args = parser.parse_args()

    def code_of(level: str, file: str, function: str) -> dict[int, str]:
        path = next(args.build.glob(f"**/ulna_{level}.dir/**/{file}"), None)
        if not path:
            parser.error(f"{args.build} has no kernels for {level}; `make test-arm` builds them")
        return disassemble(args.objdump, path, function)

    print("| Level | Kernel | Model | Issue | Spills | Multiply-adds a cycle | Share of peak |")
    print("|---|---|---|---|---|---|---|")
    spills = 0
    for level, function, lacking in KERNELS:
        loops = [
            x for x in inner_loops(code_of(level, "gemm.c.o", function)) if x.sums >= FULL_TILE
        ]
        # The loop for smmla's odd step has as many multiplies, half of them by zeros.
        loop = max(loops, key=lambda x: (x.multiply_adds, -len(x.instructions)))
        spills += loop.spills
        for core in (x for x in IN_ORDER + OUT_OF_ORDER if x not in lacking):
            taken = cycles(args.mca, core, loop.instructions)
            share = cycles(args.mca, core, independent(loop.multiplies)) / 7 / taken
            note = "" if share >= TARGET else f", under {TARGET:.0%}"
            issue = "in order" if core in IN_ORDER else "out of order"
            rate = f"{loop.multiply_adds / taken:.1f}"
            cells = (level, function, core, issue, loop.spills, rate, f"{share:.0%}{note}")
            print("|", " | ".join(map(str, cells)), "|")
    print()
    for level, file in DEPTHWISE:
        reloads = vector_reloads(code_of(level, file, "convolve"))
        print(f"The {level} depthwise kernel reloads {reloads} vectors from the stack.")
        spills += reloads
    return 1 if spills else 0


if __name__ == "__main__":
    sys.exit(main())
