"""The audit trail: its records, the archive that keeps them, and searching both. Start at `Trail`."""

from toolcrib.admin.audit.query import Query, moment
from toolcrib.admin.audit.records import Entry
from toolcrib.admin.audit.trail import Page, Trail

__all__ = ["Entry", "Page", "Query", "Trail", "moment"]
