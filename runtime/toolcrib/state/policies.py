"""How a namespace's policies are laid into their one ConfigMap."""

import base64
import gzip
import json

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.resources.base import STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import CONFIG_MAP, labels_of
from toolcrib.state.format import FORMAT, STATE_LABEL, Unreadable

POLICIES = "toolcrib-state-policies"
MAX_POLICY_BYTES = 1_000_000


def policy_record(resource: Json) -> Json:
    """The spec travels as it was written, so each Toolbox judges for itself whether it understands it."""
    metadata = resource["metadata"]
    kind, _, stopped = (metadata.get("annotations") or {}).get(STOP_TARGET, "").partition("/")
    return {
        **({"stop": True} if STOP_LABEL in labels_of(resource) else {}),
        **({"stopped": stopped} if kind == "tool" else {}),
        "name": metadata["name"],
        "uid": metadata.get("uid", ""),
        "generation": metadata.get("generation", 0),
        "spec": resource.get("spec"),
    }


def encode_policies(records: list[Json]) -> tuple[Json, set[str]]:
    """The ConfigMap, and the policies that did not fit. Those are cut down to close what they select."""
    kept = sorted(records, key=lambda record: record["name"])
    cut: set[int] = set()
    while len(packed := _pack(kept)) > MAX_POLICY_BYTES:
        largest = sorted(range(len(kept)), key=lambda index: len(jsontext.dump(kept[index])), reverse=True)
        if not kept[largest[0]]["spec"]:
            return _policy_map(_pack(None)), {record["name"] for record in kept}
        for index in largest[: 1 + len(cut)]:
            tools = None if index in cut else kept[index]["spec"].get("tools")
            kept[index] = kept[index] | {"spec": {"tools": tools} if tools else {}}
            cut.add(index)
    return _policy_map(packed), {kept[index]["name"] for index in cut if not kept[index].get("superseded")}


def _pack(records: list[Json] | None) -> bytes:
    """Stops and superseded versions have a key of their own, since release 0.1 would take them for policies."""
    state: Json = {"format": FORMAT, "policies": None if records is None else []}
    for record in records or ():
        state.setdefault("held" if record.get("stop") or record.get("superseded") else "policies", []).append(record)
    return gzip.compress(jsontext.canonical(state).encode(), 6, mtime=0)


def _policy_map(packed: bytes) -> Json:
    metadata = {"name": POLICIES, "labels": {STATE_LABEL: "policies"}}
    return CONFIG_MAP.new(metadata, binaryData={"policies.json.gz": base64.b64encode(packed).decode()})


def with_lifted(config_map: Json, stops: set[str]) -> Json:
    """Adds the keys of some deleted stops, to say that the policies were listed after those were deleted."""
    return config_map | {"data": {"lifted": " ".join(sorted(stops))}} if stops else config_map


def lifted_in(config_map: Json) -> set[str]:
    return set(config_map.get("data", {}).get("lifted", "").split())


def decode_policies(config_map: Json) -> list[Json] | Unreadable:
    try:
        state = json.loads(gzip.decompress(base64.b64decode(config_map["binaryData"]["policies.json.gz"])))
        if state["format"] == FORMAT:
            return [*state["policies"], *state.get("held", ())]
        return Unreadable(POLICIES, f"format {state['format']}")
    except (KeyError, TypeError, ValueError, OSError, EOFError) as error:
        return Unreadable(POLICIES, repr(error))
