"""Which versions of a namespace's policies are in force. No I/O.

A Toolbox must allow only what the resources allowed at some one moment. Tools and policies are published one ConfigMap
at a time, so a tool's state can be older or newer than the policies beside it. To make every such mix safe, a policy's
old version stays in force beside the new one: the restrictions of both apply, and only what both grant is granted. The
old version is retired once every tool that changed before it has been published.
"""

import time
from dataclasses import dataclass, field

from toolcrib.core.jsontext import Json

GRACE_SECONDS = 5
"""How long a deleted policy still restricts, so that deleting it and creating it again leaves no gap."""


@dataclass(eq=False)
class SupersededVersion:
    """What a policy was before a change. With no record, it did not exist."""

    name: str
    record: Json | None
    since: float = field(default_factory=time.monotonic)


class PolicyVersions:
    """The policies as they were last listed, and the earlier versions that are not yet retired."""

    def __init__(self, published: list[Json]) -> None:
        """Carries on from the records that were last published, perhaps by another operator."""
        self.latest: dict[str, Json] = {}
        self.superseded: list[SupersededVersion] = []
        for flagged in published:
            record = {key: value for key, value in flagged.items() if key not in ("superseded", "provisional")}
            if flagged.get("superseded"):
                self.superseded.append(SupersededVersion(record["name"], record))
            else:
                self.latest[record["name"]] = record
                if flagged.get("provisional"):
                    self.superseded.append(SupersededVersion(record["name"], None))

    def advance(self, listed: dict[str, Json]) -> bool:
        """Takes in all the policies, and says whether any has changed. By itself this never loosens anything."""
        changed = [name for name in self.latest | listed if self.latest.get(name) != listed.get(name)]
        self.superseded += [SupersededVersion(name, self.latest.get(name)) for name in changed]
        self.latest = listed
        return bool(changed)

    def grace_left(self, old: SupersededVersion) -> float:
        """Seconds until the version may be retired. Only a deleted policy waits, and a lifted stop does not."""
        record = old.record or {}
        is_stop = record.get("stop") or record.get("clusterStop")
        deleted = record.get("spec") and not is_stop and old.name not in self.latest
        return max(0, old.since + GRACE_SECONDS - time.monotonic()) if deleted else 0

    def retire(self, retired: list[SupersededVersion]) -> None:
        gone = set(retired)
        self.superseded = [old for old in self.superseded if old not in gone]

    def settled(self) -> list[Json]:
        """The policies that have no earlier version in force beside them."""
        changing = {old.name for old in self.superseded}
        return [record for name, record in self.latest.items() if name not in changing]

    def records(self) -> list[Json]:
        """What to publish. A policy is provisional while its creation or deletion is not yet retired.

        A provisional policy restricts, but grants nothing and does not count towards a Tool's `requiredPolicies`.
        """
        absent = {old.name for old in self.superseded if not old.record or old.name not in self.latest}
        earlier = (old.record | {"superseded": True} for old in self.superseded if old.record)
        every = (*self.latest.values(), *earlier)
        return [record | {"provisional": True} if record["name"] in absent else record for record in every]
