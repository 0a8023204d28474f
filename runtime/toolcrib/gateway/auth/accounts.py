"""Service accounts: the API server says whose a token is, and whether that account may call tools here."""

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.gateway.auth.identity import Outage, Refusal
from toolcrib.resources.base import GROUP

_ACCOUNT = "system:serviceaccount:"


def default_audience(namespace: str) -> str:
    return f"toolcrib:{namespace}"


class Accounts:
    """Checks service accounts' tokens with a TokenReview, and their right to call with a SubjectAccessReview."""

    def __init__(self, cluster: Cluster, audience: str) -> None:
        self._cluster, self._audience = cluster, audience

    async def check(self, token: str, claims: Json, vouching: bool = False) -> Caller:
        namespace, audience, meant = self._cluster.namespace, self._audience, claims.get("aud")
        # A token that is meant for another service is passed on to nobody, not even to the API server.
        if audience not in (meant if isinstance(meant, list) else [meant]):
            raise Refusal(401, f'The token is not for the audience "{audience}".')
        status = await self._review("authentication", "TokenReview", {"token": token, "audiences": [audience]})
        user = status.get("user", {})
        name = user.get("username", "")
        if not (status.get("authenticated") and audience in status.get("audiences", ()) and name.startswith(_ACCOUNT)):
            raise Refusal(401, "The token is not a valid token of a service account.")
        subject = {"user": name} | {field: user[field] for field in ("uid", "groups", "extra") if field in user}
        if not await self._may(subject, "call"):
            raise Refusal(
                403, f'{name} may not call tools in "{namespace}". Bind the role toolcrib-caller to it there.'
            )
        if vouching and not await self._may(subject, "vouch"):
            advice = "Bind the role toolcrib-user-voucher to it there."
            raise Refusal(403, f'{name} may not name a user with Toolcrib-User in "{namespace}". {advice}')
        agent = name.removeprefix(_ACCOUNT).removeprefix(f"{namespace}:")
        return Caller(user=name, groups=user.get("groups", ()), agent=agent)

    async def confirm_rights(self) -> None:
        """Raises ClusterError if the gateway's own account may not ask for reviews."""
        await self._ask("authentication", "TokenReview", {"token": "probe"})
        await self._ask("authorization", "SubjectAccessReview", {"user": "probe", "resourceAttributes": {}})

    async def _may(self, subject: Json, verb: str) -> bool:
        action = {"namespace": self._cluster.namespace, "group": GROUP, "resource": "tools", "verb": verb}
        access = await self._review("authorization", "SubjectAccessReview", subject | {"resourceAttributes": action})
        return bool(access["allowed"])

    async def _review(self, group: str, kind: str, spec: Json) -> Json:
        try:
            return await self._ask(group, kind, spec)
        except ClusterError as error:
            raise Outage(error) from None

    async def _ask(self, group: str, kind: str, spec: Json) -> Json:
        version = f"{group}.k8s.io/v1"
        review = {"apiVersion": version, "kind": kind, "spec": spec}
        return dict((await self._cluster.request("POST", f"/apis/{version}/{kind.lower()}s", review))["status"])
