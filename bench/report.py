"""Results as Markdown tables."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

from .engines import ENGINES
from .measure import Result

METRICS = {
    "median_ms": "median ms",
    "cold_start_ms": "cold start, ms",
    "memory_mb": "growth of peak memory, MB",
}
BEST = "best"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. All columns but the first are aligned right."""
    widths = [max(4, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = (
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        for row in (rows[0], rule, *rows[1:])
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(result: Result | None, metric: str) -> str:
    if not result or result.error:
        return "failed" if result else ""
    value = getattr(result, metric)
    return f"{'wrong, ' if result.mismatch else ''}{value:{'.0f' if value >= 100 else '#.3g'}}"


def advantages(by_engine: dict[str, Result], metric: str) -> dict[str, float]:
    """Each right peer's figure over Ulna's, and the best peer's. None if Ulna is not right."""
    figures = {name: getattr(each, metric) for name, each in by_engine.items() if each.right}
    ours = figures.pop("ulna", 0)
    ratios = {name: figure / ours for name, figure in figures.items() if min(ours, figure) > 0}
    peers = [ratio for name, ratio in ratios.items() if ENGINES[name].is_peer]
    return ratios | {BEST: min(peers)} if peers else ratios


def comparison(results: Sequence[Result], metric: str) -> str:
    engines = [name for name in ENGINES if any(result.engine == name for result in results)]
    rows = [["Model", *(ENGINES[name].title for name in engines), "Best peer / Ulna"]]
    ratios: dict[str, list[float]] = {name: [] for name in (*engines, BEST)}
    for model, group in itertools.groupby(results, lambda result: result.model):
        by_engine = {result.engine: result for result in group}
        found = advantages(by_engine, metric)
        for name, ratio in found.items():
            ratios[name].append(ratio)
        cells = (cell(by_engine.get(name), metric) for name in engines)
        rows.append([model, *cells, f"{found[BEST]:.2f}" if BEST in found else ""])
    means = (
        f"{statistics.geometric_mean(each):.2f} ({len(each)})" if each else ""
        for each in ratios.values()
    )
    return table([*rows, ["Peer / Ulna, geometric mean (models)", *means]])


def problems(results: Sequence[Result]) -> Iterator[str]:
    seen = set()
    for result in results:
        if not result.right and (result.model, result.engine) not in seen:
            seen.add((result.model, result.engine))
            problem = result.error or result.mismatch
            yield f"- {result.model}, {ENGINES[result.engine].title}: {problem!s:.300}"


def markdown(results: Sequence[Result], machine: str) -> str:
    """Cold start and memory are shown for the first thread count."""
    versions = {ENGINES[r.engine].title.split(",")[0]: r.version for r in results if r.version}
    parts = [f"{machine}; {', '.join(map(' '.join, versions.items()))}."]
    thread_counts = list(dict.fromkeys(result.threads for result in results))
    for metric, title in METRICS.items():
        for threads in thread_counts if metric == "median_ms" else thread_counts[:1]:
            chosen = (result for result in results if result.threads == threads)
            for suite, group in itertools.groupby(chosen, lambda result: result.suite):
                heading = f"## {suite}, {threads} thread{'s' * (threads > 1)}: {title}"
                parts += [heading, comparison(list(group), metric)]
    if listed := "\n".join(problems(results)):
        parts += ["## Failed or wrong, and so not counted", listed]
    return "\n\n".join(parts)
