"""Models the compiled Arm product loops with llvm-mca: python -m bench.arm_loops build-arm

For each loop of a full tile it prints the accesses to the stack, and the share of the multiply-add
peak on each scheduling model. The peak is what that model gives the loop's multiplies alone.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TARGET = 0.85
ITERATIONS = 50
MULTIPLY_ADDS = {"fmla": 4, "smlal": 4, "smlal2": 4, "sdot": 16, "smmla": 32}
FULL_TILE = 24  # vectors of sums

# Each level's kernels, and the cores whose models run them. LLVM gives Cortex-A72 the A57's model.
LEVELS = {
    "neon": (("multiply_floats", "multiply_pairs"), ("cortex-a53", "cortex-a57")),
    "dotprod": (
        ("multiply_floats", "multiply_pairs", "multiply_quads"),
        ("cortex-a55", "cortex-a510", "neoverse-n1", "neoverse-v1", "neoverse-v2"),
    ),
    "i8mm": (("multiply_quads",), ("cortex-a510", "neoverse-v1", "neoverse-v2")),
}


@dataclass
class Loop:
    instructions: list[str]

    @property
    def multiplies(self) -> list[str]:
        return [line for line in self.instructions if line.split()[0] in MULTIPLY_ADDS]

    @property
    def multiply_adds(self) -> int:
        return sum(MULTIPLY_ADDS[line.split()[0]] for line in self.multiplies)

    @property
    def sums(self) -> int:
        return len({line.split()[1] for line in self.multiplies})

    @property
    def spills(self) -> int:
        return sum("[sp" in line for line in self.instructions)


def output_of(*command: str, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def inner_loops(objdump: str, path: Path, function: str) -> Iterator[Loop]:
    """The runs of instructions that end in a branch to their own start, and have no other."""
    listing = output_of(
        objdump, f"--disassemble-symbols={function}", "--no-show-raw-insn", str(path)
    )
    block: dict[int, str] = {}
    for address, line in re.findall(r"^ +([0-9a-f]+):\s+(.*?)\s*(?://.*)?$", listing, re.MULTILINE):
        branch = re.fullmatch(r"(.*)0x([0-9a-f]+) <.*>", line)
        block[int(address, 16)] = branch[1] + "." if branch else line
        if branch:
            start = int(branch[2], 16)
            if start in block:
                yield Loop([text for at, text in block.items() if at >= start])
            block = {}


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

    print("| Level | Kernel | Model | Spills | Multiply-adds a cycle | Share of peak |")
    print("|---|---|---|---|---|---|")
    spills = 0
    for level, (functions, cores) in LEVELS.items():
        path = next(args.build.glob(f"**/ulna_{level}.dir/**/gemm.c.o"), None)
        if not path:
            parser.error(f"{args.build} has no kernels for {level}; `make test-arm` builds them")
        for function in functions:
            loops = [x for x in inner_loops(args.objdump, path, function) if x.sums >= FULL_TILE]
            loop = max(loops, key=lambda x: (x.multiply_adds, len(x.instructions)))
            spills += loop.spills
            for core in cores:
                taken = cycles(args.mca, core, loop.instructions)
                share = cycles(args.mca, core, independent(loop.multiplies)) / 7 / taken
                note = "" if share >= TARGET else f", under {TARGET:.0%}"
                rate = f"{loop.multiply_adds / taken:.1f}"
                cells = (level, function, core, loop.spills, rate, f"{share:.0%}{note}")
                print("|", " | ".join(map(str, cells)), "|")
    return 1 if spills else 0


if __name__ == "__main__":
    sys.exit(main())
