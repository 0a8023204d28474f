"""`python -m tests.e2e.servers FOLDER` writes the build context of an image with a Node.js and a Python server.

It stands in for the stock images where none can be pulled. It holds nothing of Toolcrib's.
"""

import asyncio
import shutil
import sys
from pathlib import Path

from tests import node
from tests.stdio.rig import NPM, PYPI

DOCKERFILE = f"""\
ARG BASE=python:3.13-slim
FROM $BASE
COPY node_modules /srv/node_modules
ENV PATH=/srv/node_modules/.bin:$PATH
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends nodejs >/dev/null \\
    && apt-get clean && rm -rf /var/lib/apt/lists/* && pip install --no-cache-dir --quiet {" ".join(PYPI)}
"""

folder = Path(sys.argv[1])
shutil.copytree(asyncio.run(node.installed(*NPM)) / "node_modules", folder / "node_modules", symlinks=True)
(folder / "Dockerfile").write_text(DOCKERFILE)
