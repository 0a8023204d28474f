"""Writes a run's figures into docs/performance.md, and draws those that have a peer and a target."""

import html
import math
import re

from benchmarks.rig import shown
from tests.harness import ROOT

HEADER = "| work | Toolcrib | beside | theirs | ratio | target |\n|---|---|---|---|---|---|"
LEFT, WIDTH, STEP = 20, 640, 52


def chart(rows):
    """Each pair of bars is scaled to its longer one."""
    parts = []
    for index, row in enumerate(rows):
        top, better = 16 + index * STEP, "more" if row.unit.startswith("calls") else "less"
        title = html.escape(row.work.replace("`", ""))
        parts.append(f'<text x="{LEFT}" y="{top + 8}" font-weight="600">{title} ({better} is better)</text>')
        bars = ("Toolcrib", row.ours, "#2563eb"), (row.beside.replace("`", ""), row.theirs, "#9ca3af")
        for line, (name, value, colour) in enumerate(bars):
            y, length = top + 14 + line * 14, math.ceil(value / max(row.ours, row.theirs) * WIDTH * 0.5)
            label = html.escape(f"{shown(value, row.unit)}, {name}")
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="11" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 6}" y="{y + 10}">{label}</text>')
    size = f'width="{WIDTH + 2 * LEFT}" height="{len(rows) * STEP + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#111827">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def publish(rows):
    page, table = ROOT / "docs/performance.md", "\n".join([HEADER, *map(str, rows)])
    page.write_text(re.sub(rf"{re.escape(HEADER)}(\n\|.*)*", lambda _: table, page.read_text()))
    compared = [row for row in rows if row.target and not re.match(r"the goal|1,000 tools|after", row.beside)]
    (ROOT / "docs/performance.svg").write_text(chart(compared))
