#!/usr/bin/env python3
"""Draw bench-gpu's JSON as one SVG chart, and print it as a Markdown table."""

import argparse
import json
import math
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import geometric_mean

KINDS = ("16-bit", "f32", "f64", "fp8", "int8")
DEFAULT_OUTPUT = Path(__file__).resolve().parent.parent / "docs" / "performance.svg"

WIDTH, LEFT, RIGHT, TOP = 900, 200, 750, 84
LINE_HEIGHT, GROUP_GAP = 19, 10
INK, FAINT, WIN, LOSS = "#1f2328", "#d8dee4", "#0969da", "#d1420a"
TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True)
class Case:
    name: str
    ratio: float


@dataclass(frozen=True)
class Line:
    """One line of the chart, and one cell of the table."""

    family: str
    kind: str  # Empty for a group of other cases.
    cases: list[Case]

    @property
    def mean(self) -> float:
        return geometric_mean(case.ratio for case in self.cases)

    @property
    def worst(self) -> Case:
        return min(self.cases, key=lambda case: case.ratio)


def read_report(path: Path) -> tuple[str, list[Line]]:
    """The chart's title and lines. A wrong or untimed result is a ValueError."""
    report = json.loads(path.read_text(encoding="utf-8"))
    lines = []
    for group, members in report["groups"].items():
        cases = []
        for row in members["rows"]:
            if not row["correct"] or not row["ratio"]:
                raise ValueError(f"{row['name']} has a wrong result or no time")
            cases.append(Case(row["name"], row["ratio"]))
        family, _, kind = group.rpartition(" ")
        lines.append(Line(family, kind, cases) if kind in KINDS else Line(group, "", cases))
    if not lines:
        raise ValueError("no case was measured")
    return f"gemmd against {report['peer']} on {report['device']}", lines


def ratio_text(ratio: float) -> str:
    """Two decimals, never rounding a loss up to parity."""
    return f"{min(ratio, 0.99) if ratio < 1 else ratio:.2f}"


def table(lines: list[Line]) -> str:
    """Each group's geometric mean and, in brackets, its worst case."""
    cells = {
        (line.family, line.kind): f"{ratio_text(line.mean)} ({ratio_text(line.worst.ratio)})"
        for line in lines
    }
    rows = [f"| family | {' | '.join(KINDS)} |", "|---|" + "--:|" * len(KINDS)]
    for family in dict.fromkeys(line.family for line in lines if line.kind):
        rows.append(f"| {family} | {' | '.join(cells.get((family, k), '') for k in KINDS)} |")
    others = [f"{line.family}: {cells[line.family, '']}" for line in lines if not line.kind]
    return "\n".join([*rows, "", *others])


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    def x(self, ratio: float) -> float:
        share = math.log(ratio / self.low) / math.log(self.high / self.low)
        return round(LEFT + (RIGHT - LEFT) * share, 1)


def text(x: float, y: float, words: str, style: str = "", fill: str = INK) -> str:
    return f'<text x="{x}" y="{y + 4}" fill="{fill}" {style}>{escape(words)}</text>'


def stroke(x1: float, y1: float, x2: float, y2: float, colour: str, width: float = 1) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" stroke-width="{width}"/>'


def colour_of(ratio: float) -> str:
    return LOSS if ratio < 1 else WIN


def draw_line(line: Line, axis: Axis, y: int) -> list[str]:
    x, colour, figure = axis.x(line.mean), colour_of(line.mean), ratio_text(line.mean)
    parts = [text(130, y, line.kind), text(RIGHT + 14, y, figure, fill=colour)]
    for i, case in enumerate(line.cases):
        parts.append(
            f'<circle cx="{axis.x(case.ratio)}" cy="{y + 2 * (i % 5 - 2)}" r="2.5" '
            f'fill="{colour_of(case.ratio)}" fill-opacity="0.6"/>'
        )
    worst = line.worst.ratio
    parts.append(text(RIGHT + 54, y, f"worst {ratio_text(worst)}", fill=colour_of(worst)))
    return [*parts, stroke(x, y - 9, x, y + 9, INK, 2)]


def draw_grid(axis: Axis, bottom: int) -> list[str]:
    parts = []
    for tick in TICKS:
        if axis.low <= tick <= axis.high:
            x = axis.x(tick)
            parts.append(stroke(x, TOP, x, bottom, INK if tick == 1 else FAINT))
            parts += [
                text(x, y, f"{tick:g}", 'text-anchor="middle"') for y in (TOP - 10, bottom + 10)
            ]
    return parts


def chart(title: str, lines: list[Line]) -> str:
    ratios = [case.ratio for line in lines for case in line.cases]
    axis = Axis(min(0.5, *ratios) / 1.05, max(2, *ratios) * 1.05)
    marks, y, group = [], TOP, None
    families = list(dict.fromkeys(line.family for line in lines))
    for line in sorted(lines, key=lambda line: families.index(line.family)):
        if line.family != group:
            group = line.family
            marks.append(stroke(12, y, WIDTH - 12, y, FAINT))
            marks.append(text(12, y + (LINE_HEIGHT + GROUP_GAP) // 2, group, 'font-weight="bold"'))
            y += GROUP_GAP
        marks += draw_line(line, axis, y + (LINE_HEIGHT - GROUP_GAP) // 2)
        y += LINE_HEIGHT
    legend = (
        "The peer's time over ours, on a log axis: left of 1 gemmd is slower. "
        "Each dot is a case, and a black bar is a geometric mean."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 28}" '
            f'viewBox="0 0 {WIDTH} {y + 28}" font-family="sans-serif" font-size="12">',
            f'<rect width="{WIDTH}" height="{y + 28}" fill="white"/>',
            text(12, 20, title, 'font-size="16" font-weight="bold"'),
            text(12, 44, legend),
            *draw_grid(axis, y),
            *marks,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="the file that `bench-gpu --json` wrote")
    parser.add_argument(
        "--output", type=Path, default=DEFAULT_OUTPUT, help="default: docs/performance.svg"
    )
    args = parser.parse_args()
    try:
        title, lines = read_report(args.report)
        args.output.write_text(chart(title, lines), encoding="utf-8")
    except OSError as error:
        parser.exit(1, f"{error}\n")
    except ValueError as error:
        parser.exit(1, f"{args.report}: {error}\n")
    except (KeyError, TypeError) as error:
        parser.exit(1, f"{args.report} is not a benchmark's report: {error!r}\n")
    print(table(lines))


if __name__ == "__main__":
    main()
