import json
import re

import jsonschema
import pytest

from tests.harness import CORPUS, needs_corpus
from toolcrib.core.result import Halt
from toolcrib.schemas.arguments import Schema
from toolcrib.schemas.walk import rewrite

pytestmark = needs_corpus
DRAFTS = {"draft7": {"$schema": "http://json-schema.org/draft-07/schema#"}, "draft2020-12": {}}


def test_every_case_of_the_json_schema_suite_that_needs_no_remote_schema_passes():
    passed = remote = 0
    for draft, declared in DRAFTS.items():
        for file in sorted(CORPUS.glob(f"json-schema-test-suite/tests/{draft}/*.json")):
            for group in json.loads(file.read_text()):
                written = declared | group["schema"] if isinstance(group["schema"], dict) else group["schema"]
                try:
                    schema = Schema(written)
                except ValueError as error:
                    assert re.match(r"(Resource|Unknown meta-schema:) 'http://localhost:1234/", str(error))
                    assert file.stem in ("refRemote", "dynamicRef", "vocabulary")
                    remote += len(group["tests"])
                    continue
                for case in group["tests"]:
                    assert (schema.faults(case["data"]) is None) == case["valid"], (file, group["description"])
                    if isinstance(case["data"], dict):
                        try:
                            assert schema.faults(schema.accept(case["data"])) is None
                        except Halt as halt:
                            assert not case["valid"] or "not allowed" in halt.cause  # It has an undeclared name.
                    passed += 1
    assert (passed, remote) == (2154, 72)  # 67 have a remote `$ref`, and 5 a remote `$schema`.


def standard(schema):
    kind = {"dict": "object", "float": "number", "tuple": "array"}.get(schema.get("type"), schema.get("type"))
    return {word: value for word, value in schema.items() if word != "type"} | (
        {} if kind in (None, "any") else {"type": kind}
    )


def first(answer):
    if isinstance(answer, dict):
        return {name: first(allowed[0]) for name, allowed in answer.items() if allowed and allowed[0] != ""}
    return [first(item) for item in answer] if isinstance(answer, list) else answer


def as_strings(value, schema, deep):
    if deep and isinstance(value, dict):
        value = {
            name: as_strings(item, schema.get("properties", {}).get(name, {}), deep) for name, item in value.items()
        }
    elif deep and isinstance(value, list):
        value = [as_strings(item, schema.get("items", {}), deep) for item in value]
    return value if value is None or schema.get("type", "string") == "string" else json.dumps(value)


@pytest.mark.parametrize("deep", [False, True])
def test_each_valid_bfcl_answer_gives_the_same_arguments_when_sent_as_strings(deep):
    files = (CORPUS / "bfcl" / folder / "BFCL_v4_live_simple.json" for folder in ("", "possible_answer"))
    cases, answers = ([json.loads(line) for line in file.read_text().splitlines()] for file in files)
    valid = with_strings = 0
    for case, answer in zip(cases, answers, strict=True):
        written = rewrite(case["function"][0]["parameters"], standard)
        (sent,) = map(first, answer["ground_truth"][0].values())
        reference = jsonschema.Draft202012Validator(written)
        if reference.is_valid(sent):
            accepted = Schema(written).accept(sent)
            assert reference.is_valid(accepted)
            strings = {name: as_strings(item, written["properties"].get(name, {}), deep) for name, item in sent.items()}
            assert json.dumps(Schema(written).accept(strings)) == json.dumps(accepted), case["id"]
            valid += 1
            with_strings += strings != sent
    assert (valid, with_strings) == (255, 89)  # The other answers hold nothing that must not be a string.
