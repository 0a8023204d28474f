"""`python -m toolcrib_operator.redis_secrets HOST:PORT NAMESPACE...`: the chart's hook that makes Redis's Secrets."""

import asyncio
import base64
import secrets
import sys
from urllib.parse import quote

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import SECRET

_USERS = "toolcrib-redis-users"


async def provide(address: str, *namespaces: str) -> None:
    """Keeps the passwords that exist. They are stored first, so a run that dies half way is finished by the next."""
    async with Cluster() as cluster:
        homes = {user: (cluster.namespace, f"toolcrib-{user}-redis") for user in ("operator", "auditor")}
        homes |= {f"ns-{namespace}": (namespace, "toolcrib-redis") for namespace in namespaces}
        homes |= {f"auditor-{namespace}": (namespace, "toolcrib-audit-redis") for namespace in namespaces}
        stored = await cluster.get(SECRET, _USERS)
        kept = {user: base64.b64decode(text).decode() for user, text in (stored or {}).get("data", {}).items()}
        # redis.sh drops the line break that a password made with `echo` ends in.
        passwords = {user: kept.get(user, "").rstrip("\n") or secrets.token_hex(20) for user in homes}
        await _write(cluster, cluster.namespace, _USERS, stored, passwords)
        for user, (namespace, name) in homes.items():
            url = f"redis://{user}:{quote(passwords[user], safe='')}@{address}"
            await _write(cluster, namespace, name, await cluster.get(SECRET, name, namespace), {"url": url})


async def _write(cluster: Cluster, namespace: str, name: str, stored: Json | None, values: dict[str, str]) -> None:
    """Fails if another run has written the Secret since it was read."""
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    if stored is None:
        await cluster.create(SECRET, SECRET.new({"name": name}, data=data), namespace)
    elif stored.get("data") != data:
        await cluster.replace(SECRET, stored | {"data": data}, namespace)


if __name__ == "__main__":
    try:
        asyncio.run(provide(*sys.argv[1:]))
    except ToolcribError as error:
        sys.exit(f"error: {error}")
