"""The operator: checks resources, compiles them into state, and reports on them."""

import logging

log = logging.getLogger("toolcrib.operator")
