import asyncio
import importlib
import sys

from benchmarks.rig import Rig

NAMES = ["calls", "sandbox", "propagation", "approval", "recovery"]


async def main(names):
    print("| work | Toolcrib | beside | theirs | ratio | target |\n|---|---|---|---|---|---|")
    async with Rig.open() as rig:
        for name in names:
            async for row in importlib.import_module(f"benchmarks.{name}").measure(rig):
                print(row, flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown: {', '.join(unknown)}. Choose from {', '.join(NAMES)}")
    asyncio.run(main(sys.argv[1:] or NAMES))
