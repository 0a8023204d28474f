"""`python -m benchmarks [NAME...]` prints a table. A whole run also puts it, and its chart, in docs/."""

import asyncio
import importlib
import sys

from benchmarks import report
from benchmarks.rig import Rig

NAMES = [
    "calls",
    "facts",
    "redaction",
    "tokens",
    "frameworks",
    "sandbox",
    "gateway",
    "stdio",
    "approval",
    "recovery",
    "propagation",
    "baseline",
    "commands",
    "testing",
    "audit",
    "page",
    "scale",
]


async def main(names):
    print(report.HEADER)
    rows = []
    async with Rig.open() as rig:
        for name in names:
            async for row in importlib.import_module(f"benchmarks.{name}").measure(rig):
                print(row, flush=True)
                rows.append(row)
            rig.reset()
    if names == NAMES:
        report.publish(rows)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown: {', '.join(unknown)}. Choose from {', '.join(NAMES)}")
    asyncio.run(main(sys.argv[1:] or NAMES))
