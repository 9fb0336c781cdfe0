#!/usr/bin/env python3
"""Draw bench-gpu's JSON as one SVG chart, and print it as a Markdown table."""

import argparse
import json
import math
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import geometric_mean

SUMMARISED = ("large", "sweep-64", "sweep-any")
DEFAULT_OUTPUT = Path(__file__).resolve().parent.parent / "docs" / "performance.svg"

WIDTH, LEFT, RIGHT, TOP = 900, 320, 750, 84
LINE_HEIGHT, GROUP_GAP = 19, 10
INK, FAINT, WIN, LOSS = "#1f2328", "#d8dee4", "#0969da", "#d1420a"
TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True)
class Case:
    name: str
    ratio: float
    our_tflops: float
    peer_tflops: float


@dataclass(frozen=True)
class Line:
    """One line of the chart and of the table: a case, or a whole summarised group."""

    group: str
    cases: list[Case]

    @property
    def label(self) -> str:
        return self.cases[0].name if len(self.cases) == 1 else f"{len(self.cases)} cases"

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
            ours, peer = (row["flops"] / row[key] / 1e6 for key in ("ours_us", "peer_us"))
            cases.append(Case(row["name"], row["ratio"], ours, peer))
        parts = [cases] if group in SUMMARISED else [[case] for case in cases]
        lines += [Line(group, part) for part in parts]
    if not lines:
        raise ValueError("no case was measured")
    return f"gemmd against {report['peer']} on {report['device']}", lines


def ratio_text(ratio: float) -> str:
    """Two decimals, never rounding a loss up to parity."""
    return f"{min(ratio, 0.99) if ratio < 1 else ratio:.3f}"


def table(lines: list[Line]) -> str:
    rows = [
        "| group | case | gemmd TFLOP/s | peer TFLOP/s | ratio | worst |",
        "|---|---|--:|--:|--:|---|",
    ]
    for line in lines:
        case, ratio = line.worst, ratio_text(line.mean)
        if len(line.cases) == 1:
            cells = [line.label, f"{case.our_tflops:.1f}", f"{case.peer_tflops:.1f}", ratio, ""]
        else:
            worst = f"{ratio_text(case.ratio)} ({case.name})"
            cells = [f"geometric mean of {line.label}", "", "", ratio, worst]
        rows.append(f"| {line.group} | {' | '.join(cells)} |")
    return "\n".join(rows)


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
    parts = [text(100, y, line.label), text(RIGHT + 14, y, figure, fill=colour)]
    if len(line.cases) == 1:
        dot = f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>'
        return [*parts, stroke(axis.x(1), y, x, y, colour, 2), dot]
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
    for line in lines:
        if line.group != group:
            group = line.group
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
