"""What every view shows around itself, and how the page learns of changes."""

import asyncio
import contextlib

from pydantic import BaseModel

from toolcrib.admin.page import approvals, stops
from toolcrib.admin.page.visible import Visible
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL, POLICY, SERVER, TOOL

_HELD_SECONDS = 2


class Seen(BaseModel):
    """The version that the page was last given."""

    version: str = ""


async def session(visible: Visible, seen: Seen) -> Json:
    """Answers when something that the viewer may see has changed, or after two seconds. The page then asks again.

    Short requests serve better here than one long stream. Each is signed in and authorized afresh, any replica can
    answer it, and many tabs cannot use up the six connections that a browser allows.
    """
    with visible.listening() as changed, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_HELD_SECONDS):
            while str(await visible.version()) == seen.version:
                await changed.wait()
                await asyncio.sleep(0.05)  # A burst of changes is looked at once.
                changed.clear()
    # The version is taken first. A change that comes while the rest is gathered then ends the next wait at once.
    version = str(await visible.version())
    waiting, standing = await asyncio.gather(approvals.waiting(visible), stops.standing(visible))
    visible.check_contact()
    viewer, served = visible.viewer, visible.served
    return {
        "version": version,
        "viewer": {"name": viewer.name, "groups": viewer.groups, "signOut": viewer.sign_out},
        "onlyNamespace": served[0] if served and len(served) == 1 else None,
        "waiting": waiting,
        "stops": standing,
    }


async def namespaces(visible: Visible) -> Json:
    """Those in which the viewer may list something of Toolcrib's."""
    found: set[str] = set()
    for kind in APPROVAL, POLICY, SERVER, TOOL:
        found.update(each["metadata"]["namespace"] for each in await visible.all_if_allowed(kind) or ())
    return {"namespaces": sorted(found)}
