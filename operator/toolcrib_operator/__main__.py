"""`python -m toolcrib_operator`, which is what `toolcrib operator` runs."""

import logging
import sys

import uvloop

from toolcrib.core.errors import ToolcribError
from toolcrib_operator.controller import run
from toolcrib_operator.settings import Settings

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
logging.getLogger("kopf").setLevel(logging.WARNING)
try:
    uvloop.run(run(Settings.model_validate_json(sys.argv[1] if sys.argv[1:] else "{}")))
except ToolcribError as error:
    sys.exit(f"error: {error}")
