"""Gathers the facts that a decision asks for. This is the only I/O that judging a call can cause."""

from msgspec.structs import replace

from toolcrib.clients.http import HttpClient
from toolcrib.policy.decision import Decision, Facts, Request, decide
from toolcrib.toolbox import opa
from toolcrib.toolbox.catalogue import Catalogue


class Judge:
    """Decides on requests against a catalogue's current snapshot."""

    def __init__(self, catalogue: Catalogue, http_client: HttpClient) -> None:
        self._catalogue, self._http_client = catalogue, http_client
        self.facts = Facts(catalogue.obstacle)
        """What is known without asking anyone."""

    async def judge(self, request: Request) -> Decision:
        """The decision is on the snapshot that is current when this returns."""
        facts = self.facts
        while (decision := decide(self._catalogue.snapshot, request, facts)).questions:
            facts = replace(facts, answers=await opa.answers(self._http_client, decision))
            if decision.is_outdated(self._catalogue.snapshot):  # The answers may be about other arguments by now.
                facts = self.facts
        return decision
