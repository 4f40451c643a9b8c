"""Draws the results that `python -m bench --json` wrote as an SVG chart, on standard output."""

import argparse
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from .measure import Result
from .report import BEST, advantages

ROW = 15
LEFT = 250
DOUBLING = 110  # the width of a factor of two
TICKS = (0.5, 1, 2, 4, 8, 16)
COLOURS = ("#1f6fb2", "#e08a1e", "#3a9a5b")


def position(ratio: float) -> float:
    return LEFT + DOUBLING * math.log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0])


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def rows(results: Sequence[Result], colours: dict[int, str]) -> Iterator[str]:
    """One piece for each row, drawn at a height of 0."""
    for suite, in_suite in itertools.groupby(results, lambda result: result.suite):
        yield label(8, 4, suite, 'font-weight="bold"')
        for model, group in itertools.groupby(in_suite, lambda result: result.model):
            row = label(LEFT - 10, 4, model, 'text-anchor="end"')
            of_model = list(group)
            for threads, colour in colours.items():
                by_engine = {each.engine: each for each in of_model if each.threads == threads}
                if ratio := advantages(by_engine, "median_ms").get(BEST):
                    row += f'<circle cx="{position(ratio):.0f}" r="4" fill="{colour}"/>'
            yield row


def chart(results: Sequence[Result]) -> Iterator[str]:
    colours = dict(zip(sorted({each.threads for each in results}), COLOURS, strict=False))
    drawn = list(rows(results, colours))
    width, height = position(TICKS[-1]) + 20, ROW * (len(drawn) + 4)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height}">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<g font-family="sans-serif" font-size="11">'
    yield label(LEFT, ROW, "The fastest right peer's time over Ulna's")
    for index, (threads, colour) in enumerate(colours.items()):
        text = f"● {threads} thread{'s' * (threads > 1)}"
        yield label(LEFT + 280 + 80 * index, ROW, text, f'fill="{colour}"')
    for tick in TICKS:
        stroke = "#444" if tick == 1 else "#ddd"
        yield f'<path d="M{position(tick):.0f} {2.5 * ROW}V{height - ROW}" stroke="{stroke}"/>'
        yield label(position(tick), 2.2 * ROW, f"{tick:g}", 'text-anchor="middle"')
    for index, row in enumerate(drawn):
        yield f'<g transform="translate(0 {ROW * (index + 3)})">{row}</g>'
    yield "</g></svg>"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    document = json.loads(parser.parse_args().results.read_text())
    print(*chart([Result(**each) for each in document["results"]]), sep="\n")


if __name__ == "__main__":
    main()
