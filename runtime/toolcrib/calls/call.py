"""One call, and what is learned about it on the way."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from toolcrib.calls.catalogue import Catalogue
from toolcrib.calls.snapshot import Snapshot, Tool, Version
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, unavailable
from toolcrib.rules.decide import Verdict
from toolcrib.state.format import Release


class Call:
    # Class-level defaults keep the cost of making one low.
    tool: Tool | None = None
    version: Version | None = None
    verdict = Verdict()
    rule: str | None = None
    approval: str | None = None
    approvers: Sequence[str] = ()
    pinned: tuple[str, str] | None = None
    """The only Tool and revision that may run, because an approval is for them."""
    straggler: Future[Any] | None = None
    arguments: Json
    judged_in: Snapshot

    def __init__(self, catalogue: Catalogue, name: str, sent: Any, caller: Caller) -> None:
        self.catalogue = catalogue
        self.name = name
        self.sent = sent
        self.caller = caller
        self.secrets: list[str] = []

    @property
    def release(self) -> Release:
        assert self.version
        return self.version.release

    @property
    def max_output(self) -> int:
        assert self.version
        return self.version.max_output

    @property
    def stale(self) -> bool:
        """Whether the tool or the policies have changed since the call was judged."""
        now, then = self.catalogue.snapshot, self.judged_in
        return now is not then and (now.policies is not then.policies or now.tools.get(self.name) is not self.tool)

    async def admit(self) -> None:
        """Raises Halt unless the call may go on. Returns only with a judgement that is still current."""
        self.judged_in = snapshot = self.catalogue.snapshot
        self.tool, self.version = tool, version = self.catalogue.find(self.name, self.caller)
        self._accept(snapshot.policies.verdict(snapshot.policies.access(tool), self.caller))
        if self.pinned and self.pinned != (tool.state.resource, version.revision):
            text = "The tool has changed since approval was asked for, so that approval is void. The call did not run."
            raise Halt("denied", "revision_changed", f"{text} Call it afresh if it is still wanted.")
        if obstacle := self.catalogue.obstacle(version):
            raise unavailable("not_runnable", f'"{self.name}" {obstacle}')
        self.arguments = version.parameters.accept(self.sent)

    def _accept(self, verdict: Verdict) -> None:
        self.verdict = verdict
        if verdict.bar:
            self.rule = verdict.bar.rule
            raise verdict.bar.halt(self.name)
        self.rule = verdict.need.rule if verdict.need else None

    def proceed(self) -> None:
        if self.stale:
            tool, _ = self.catalogue.find(self.name, self.caller)
            policies = self.catalogue.snapshot.policies
            if (verdict := policies.verdict(policies.access(tool), self.caller)).bar:
                self._accept(verdict)
