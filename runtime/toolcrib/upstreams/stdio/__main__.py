"""`python -m toolcrib.upstreams.stdio [DESCRIPTOR]` runs a bridge."""

import sys

from toolcrib.upstreams.stdio.program import main

main(int(sys.argv[1]) if sys.argv[1:] else None)
