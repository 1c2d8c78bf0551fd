#!/usr/bin/env python3
"""Draws what yardstick/compare printed, from standard input, as SVG: a row of dots for each suite."""

import re
import sys
from collections.abc import Iterable, Iterator
from html import escape
from math import log2
from typing import NamedTuple

LEFT, TOP, ROW, PER_DOUBLING = 100, 50, 30, 60
TICKS = [2.0**power for power in range(-6, 4)]
CASE = re.compile(r"(\S+) +(near|far|any|mixed) .* ([\d.]+)$")
SUMMARY = re.compile(r"= (\S+): mean ([\d.]+) \(goal ([\d.]+)\)")


class Suite(NamedTuple):
    name: str
    mean: float
    goal: float
    cases: list[tuple[str, float]]


def suites(lines: Iterable[str]) -> Iterator[Suite]:
    cases: list[tuple[str, float]] = []
    for line in lines:
        if summary := SUMMARY.match(line):
            yield Suite(summary[1], float(summary[2]), float(summary[3]), cases)
            cases = []
        elif case := CASE.match(line):
            cases.append((f"{case[1]} {case[2]}", float(case[3])))


def x_of(ratio: float) -> int:
    return round(LEFT + log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0]) * PER_DOUBLING)


def row(y: int, suite: Suite) -> Iterator[str]:
    yield f'<text x="{LEFT - 12}" y="{y + 4}" text-anchor="end">{escape(suite.name)}</text>'
    for name, ratio in suite.cases:
        colour = "#2a7" if ratio <= 1 else "#c44"
        title = f"<title>{escape(name)}: {ratio}</title>"
        yield f'<circle cx="{x_of(ratio)}" cy="{y}" r="4" fill="{colour}" opacity=".5">{title}</circle>'
    yield f'<path d="M{x_of(suite.goal)} {y - 11}v22" stroke="#36c" stroke-width="2" stroke-dasharray="3"/>'
    yield f'<path d="M{x_of(suite.mean)} {y - 11}v22" stroke="black" stroke-width="2"/>'


def main() -> None:
    rows = list(suites(sys.stdin))
    bottom = TOP + ROW * len(rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{x_of(TICKS[-1]) + 30}" height="{bottom + 20}"')
    print(' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>')
    print('<text x="10" y="20">Mica over the best peer; left is better.', end=" ")
    print("Dots are cases, solid bars means, dashed bars goals.</text>")
    for tick in TICKS:
        colour, label = "gray" if tick == 1 else "#ddd", f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}"
        print(f'<path d="M{x_of(tick)} {TOP - 16}V{bottom - 10}" stroke="{colour}"/>')
        print(f'<text x="{x_of(tick)}" y="{bottom + 6}" text-anchor="middle">{label}</text>')
    for index, suite in enumerate(rows):
        print(*row(TOP + ROW * index, suite), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
