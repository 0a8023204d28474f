"""Reads a kubeconfig, or a pod's service account, as kubectl does.

The `kubernetes` package merges the files, and loads certificates, tokens and auth providers. This module adds what
that package leaves out or reads in another way: impersonation, credential plugins, and which setting wins.
"""

import base64
import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Tls(NamedTuple):
    """The contents of the TLS files, so that a renewed file shows as a difference."""

    verify: bool
    authority: bytes
    certificate: bytes
    """The client's certificate, followed by its key."""
    files: tuple[str, str | None] | None = None
    """Where those two are, unless a plugin issued them."""


class Plugin(NamedTuple):
    """The arguments of `exec_plugin.run`."""

    settings: Json
    folder: Path
    cluster: Json


class KubeContext(NamedTuple):
    """One context of a kubeconfig, as it was when it was read."""

    name: str | None
    namespace: str
    server: str
    server_name: str | None
    proxy: str | None
    tls: Tls
    authorization: str | None
    impersonation: tuple[tuple[str, str], ...] = ()
    """Request headers."""
    plugin: Plugin | None = None


async def read(files: str | None, name: str | None) -> KubeContext:
    """`files` is a list such as $KUBECONFIG holds. With None it is ~/.kube/config, or else the pod's account."""
    default = os.path.expanduser("~/.kube/config")
    try:
        if not files and not os.path.exists(default) and _POD_NAMESPACE.exists():
            return _from_pod()
        return await _from_files(files or default, name)
    except Exception as error:
        cause = type(error).__name__ if "yaml" in type(error).__module__ else error  # YAML errors quote tokens.
        raise ToolcribError(
            f"cannot use the kubeconfig {files or default} ({cause}). Set KUBECONFIG, or run `toolcrib up`"
        ) from None


def _from_pod() -> KubeContext:
    from kubernetes.aio import client, config

    config.load_incluster_config(loaded := client.Configuration())
    return _context(None, _POD_NAMESPACE.read_text().strip(), loaded)


async def _from_files(files: str, name: str | None) -> KubeContext:
    from kubernetes.aio.client import Configuration
    from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merged = KubeConfigMerger(files)
    if merged.config is None:
        raise ToolcribError("there is no such file")
    # The first file that names a current context decides.
    name = name or next(filter(None, (file.get("current-context") for file in merged.config_files.values())), None)
    loader = KubeConfigLoader(merged.config, name, config_base_path=None)
    chosen = loader.current_context["context"]
    entry = merged.config["users"].get_with_name(chosen.get("user"), safe=True)
    user: Json = (entry and entry.value.get("user")) or {}
    plugin = user.pop("exec", None)  # Or the loader would run it.
    if user.get("tokenFile") and Path(entry.path).parent.joinpath(user["tokenFile"]).exists():
        user.pop("token", None)  # The file is the one that gets renewed.
    await loader.load_and_set(loaded := Configuration())
    context = _context(name, chosen.get("namespace") or "default", loaded)._replace(impersonation=_impersonation(user))
    if not plugin or context.authorization or context.tls.certificate:
        return context
    cluster = merged.config["clusters"].get_with_name(chosen["cluster"]).value["cluster"]
    return context._replace(plugin=Plugin(plugin, Path(entry.path).absolute().parent, _described(cluster, context)))


def _context(name: str | None, namespace: str, loaded: Any) -> KubeContext:
    files = (loaded.cert_file, loaded.key_file) if loaded.cert_file else None
    tls = Tls(loaded.verify_ssl, _contents(loaded.ssl_ca_cert), _contents(*files or ()), files)
    authorization = loaded.api_key.get("BearerToken", "").strip() or None
    server = loaded.host.rstrip("/")
    return KubeContext(name, namespace, server, loaded.tls_server_name, loaded.proxy, tls, authorization)


def _contents(*files: str | None) -> bytes:
    return b"\n".join(Path(file).read_bytes() for file in files if file)


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", user["as-uid"])] if user.get("as-uid") else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.get("as"):
        return ("Impersonate-User", user["as"]), *headers
    if headers:
        raise ToolcribError("as-uid, as-groups and as-user-extra need a user in `as`")
    return ()


def _described(cluster: Json, context: KubeContext) -> Json:
    """What a plugin with `provideClusterInfo` is told."""
    extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
    fields = {key: cluster.get(key) for key in ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")}
    fields["certificate-authority-data"] = base64.b64encode(context.tls.authority).decode()
    return {key: value for key, value in fields.items() if value} | {"config": extensions.get(_PLUGIN_EXTENSION)}
