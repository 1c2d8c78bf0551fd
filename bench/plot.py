#!/usr/bin/env python3
"""Draws the ratios that yardstick/compare printed, from standard input, as an SVG bar chart."""

import sys
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

LEFT, ROW, PER_UNIT, LARGEST = 190, 20, 240, 2.0


class Case(NamedTuple):
    name: str
    ratio: float
    goal: float


def cases(lines: Iterable[str]) -> Iterator[Case]:
    suite = ""
    for words in map(str.split, lines):
        if words[-2:] == ["ratio", "goal"]:
            suite = words[0]
        elif suite and len(words) > 3 and words[1][0].isdigit():
            yield Case(f"{suite} {words[0]}", float(words[-2]), float(words[-1]))


def x_of(ratio: float) -> float:
    return LEFT + min(ratio, LARGEST) * PER_UNIT


def row(top: int, case: Case) -> str:
    colour = "#2a7" if case.ratio <= case.goal else "#da3" if case.ratio <= 1 else "#c44"
    label_at = x_of(max(case.ratio, case.goal)) + 6
    return (
        f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{escape(case.name)}</text>'
        f'<path d="M{LEFT} {top + 7}H{x_of(case.ratio):.0f}" stroke="{colour}" stroke-width="14"/>'
        f'<path d="M{x_of(case.goal):.0f} {top - 1}v16" stroke="black" stroke-width="2"/>'
        f'<text x="{label_at:.0f}" y="{top + 12}">{case.ratio:.2f}</text>'
    )


def main() -> None:
    rows = [row(40 + ROW * index, case) for index, case in enumerate(cases(sys.stdin))]
    width, height = x_of(LARGEST) + 50, 50 + ROW * len(rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"')
    print(' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>')
    print('<text x="10" y="20">Mica over the best peer; shorter is better. Marks are goals.</text>')
    print(f'<path d="M{x_of(1):.0f} 32V{height - 6}" stroke="gray" stroke-dasharray="3"/>')
    print(*rows, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
