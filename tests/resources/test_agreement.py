"""lint and the YAML reader, held against the real kubectl, API server and operator."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tests.harness import KINDS, condition, policy, tool
from toolcrib.admin.lint import lint
from toolcrib.resources import manifests, yamltext


def metadata(**fields):
    return lambda name: tool(name) | {"metadata": {"name": name} | fields}


def spec(**fields):
    return lambda name: tool(name, **fields)


GOOD = [
    metadata(name="a.b-c.0"),
    metadata(name="x" * 253),
    metadata(labels={"example.com/Team_1": "A.b_c-1", "empty": "", "k" * 63: "v" * 63}),
    metadata(annotations={"Example.COM/note": "any text: 🙂"}),
    metadata(creationTimestamp=None, labels=None),
    metadata(creationTimestamp="2030-01-31T12:00:00Z", generation=3, resourceVersion="7", uid="u"),
    spec(version=None, limits={"timeout": "1h30m", "memory": 268435456}),
    spec(parameters={"description": "x" * 200_000}),
    spec(limits={"memory": 268435456.0}),
    spec(parameters='{"type": "object"}', returns={"type": "array"}),
    lambda name: tool(name) | {"status": {"observedGeneration": 1}},
    lambda name: policy(name, {"action": "Deny", "when": "args.size > 1"}),
]
BAD = [
    *(metadata(name=name) for name in ("a_b", "Ab", "a..b", "a-.b", "a.", "x" * 254, "a\n", "é")),
    *(metadata(labels={"k": value}) for value in ("a b", "-a", "v" * 64, "a/b", "é", "a\n", 1, True)),
    *(metadata(labels={key: "v"}) for key in ("", "a b", "a/b/c", "/a", "Example.com/a", "k" * 64)),
    metadata(annotations={"a b": "v"}),
    metadata(annotations={"k": 1}),
    metadata(annotations={"k": "v" * 140_000}),
    metadata(lables={"k": "v"}),
    metadata(finalizers=["a b"]),
    metadata(ownerReferences=[{"kind": "Pod"}]),
    metadata(generation="1"),
    metadata(creationTimestamp="yesterday"),
    spec(parameters={"description": "<" * 50_000}),
    spec(parameters={"type": "objetc"}),
    spec(enabled="false"),
    spec(enabeld=False),
    spec(version=1.5),
    spec(limits={"timeout": "1s" * 17}),
    spec(limits={"timeout": "0s"}),
    spec(requiredPolicies=[None]),
    spec(python={"source": "def execute(:"}),
    lambda name: tool(name) | {"status": {"ready": True}},
    lambda name: tool(name) | {"enabled": False},
    lambda name: policy(name, tools={}),
    lambda name: policy(name, {"action": "Deny", "when": "args.size >"}),
]


async def test_lint_passes_exactly_what_the_cluster_makes_ready(space, tmp_path):
    cases = {tmp_path / f"{index}.yaml": make(f"r{index}") for index, make in enumerate(GOOD + BAD)}
    for file, resource in cases.items():
        file.write_text(yamltext.dump([resource]))
    applied = (await space.kubectl("apply", "-f", tmp_path, "-o", "name", check=False)).stdout.split()
    applied = {line.partition("/")[2] for line in applied}
    wrong = []
    for index, (file, resource) in enumerate(cases.items()):
        name, kind = resource["metadata"]["name"], KINDS[resource["kind"]]
        ready = name in applied and condition(await space.settled(name, kind))["status"] == "True"
        passed = not lint([str(file)]).errors
        if not ready == passed == (index < len(GOOD)):
            wrong.append((f"{ready=} {passed=}", str(resource)[:300]))
    assert not wrong


async def test_a_layout_that_kubectl_does_not_apply_in_full_is_an_error(space, tmp_path):
    pair = [tool("a"), tool("b")]
    clean = yamltext.dump(pair)
    for text in (
        yamltext.dump([pair]),
        yamltext.dump([{"items": pair}]),
        clean.replace("\n", "\r"),
        f"%YAML 1.1\n---\n{clean}",
        "".join(f"--- {json.dumps(resource)}\n" for resource in pair),
    ):
        (file := tmp_path / "t.yaml").write_text(text)
        done = await space.kubectl("apply", "--dry-run=server", "-f", file, check=False)
        assert done.returncode or done.stdout.count("created") < 2, text
        assert "kubectl" in lint([str(file)]).problems[0].message


HEAD = yamltext.dump([tool("a", builtin={})]) + "  parameters:\n"
SCALARS = [
    "y",
    "N",
    "yes",
    "Off",
    "ON",
    "oN",
    "True",
    "tRUE",
    "~",
    "Null",
    "010",
    "08",
    "-010",
    "0x1F",
    "0X1f",
    "0b11",
    "0o7",
    "0O7",
    "1_000",
    "1__",
    "_1",
    "1_0.5",
    "1e3",
    "1e1_0",
    "1e400",
    "+1",
    ".5",
    "-.5",
    "1.",
    "0x_",
    "0x",
    "1.2.3",
    "2020-01-01",
    "2020-01-01T00:00:00Z",
    "12:30",
    "=",
    "<<",
    "9223372036854775807",
    "1e30",
]


async def stored(space, text):
    return json.loads((await space.kubectl("apply", "-f", "-", "-o", "json", stdin=text)).stdout)["spec"]


async def test_yaml_is_read_as_kubectl_reads_it(space):
    text = HEAD + "    examples:\n" + "".join(f"    - {scalar}\n" for scalar in SCALARS)
    text += "    - {1.50: a, 010: b, On: c, 2.0: d}\n    - !!str 1\n    - &m {a: 1, b: 1}\n"
    text += "    - {a: 2, <<: *m, b: 2}\n    - {<<: [{a: 3}, *m]}\n"
    assert await stored(space, text) == next(yamltext.documents(text))[0]["spec"]


async def test_a_whole_number_with_a_point_is_read_as_the_integer_that_is_stored(space, tmp_path):
    written = tool("a", parameters={"examples": [1.0, -20.0, 1e15, 1.5, 1e30]})
    for name, text in (("t.json", json.dumps(written)), ("t.yaml", yamltext.dump([written]))):
        (file := tmp_path / name).write_text(text)
        (manifest,) = manifests.read(file)
        assert repr(manifest.resource["spec"]["parameters"]) == repr((await stored(space, text))["parameters"])
        await space.kubectl("delete", "-f", file)


async def test_kubectl_reads_back_what_is_written(space):
    texts = [
        *SCALARS,
        "",
        " a",
        "a\n",
        "\n a\n\n",
        "a\n---\nb",
        "a\x85b",
        "a\u2028\nb",
        "a\r\n",
        "\t",
        "🙂",
        ".inf",
        "!a",
    ]
    written = tool("a", parameters={"examples": [{text: text for text in texts}, 1e-7, 1e30]})
    assert await stored(space, yamltext.dump([written])) == written["spec"]


@given(st.text() | st.text("01789xXoOeE_+-.:yn \n\x85\u2028", max_size=6))
def test_any_text_survives_being_written_and_read(text):
    assert next(yamltext.documents(yamltext.dump([{text: [text]}])))[0] == {text: [text]}


async def test_lint_warns_of_exactly_the_values_that_the_cluster_changes(space, tmp_path):
    kept = [{"enum": [None]}, {"maximum": 2**63 - 1}, {"minimum": -(2**63)}, {"default": ""}]
    changed = [{"default": None}, {"const": None}, {"examples": [{"k": None}]}, {"const": 2**63 + 1}]
    changed += [{"minimum": -(2**63) - 1}]
    properties = {f"p{index}": schema for index, schema in enumerate(kept + changed)}
    (file := tmp_path / "t.yaml").write_text(yamltext.dump([tool("a", parameters={"properties": properties})]))
    after = (await stored(space, file.read_text()))["parameters"]["properties"]
    warned = [problem.message.split(".")[3] for problem in lint([str(file)]).problems]
    assert warned == [name for name in properties if after[name] != properties[name]] == list(properties)[len(kept) :]
