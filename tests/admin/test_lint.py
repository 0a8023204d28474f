import json

import pytest

from tests.harness import ROOT, inline, policy, secret, tool, toolcrib
from toolcrib.admin.install.crds import definitions
from toolcrib.admin.lint import lint
from toolcrib.resources import yamltext
from toolcrib.toolbox.sources.folder import KINDS

HEAD = "apiVersion: toolcrib.dev/v1alpha1\nkind: Tool\nmetadata: {name: a}\nspec:\n  description: A tool.\n"
BUILTIN = HEAD + "  builtin: {}\n"
RULE = HEAD.replace("Tool\n", "ToolPolicy\n").replace("description: A tool.", "rules:\n  - action: Deny\n    when: ")[
    :-1
]
PAGED = {"type": "object", "properties": {"page_size": {"type": "integer"}}}


@pytest.fixture
def problems(tmp_path):
    def of(*resources, text=None, name="t.yaml"):
        (tmp_path / name).write_text(text or yamltext.dump(resources))
        return [str(problem).removeprefix(f"{tmp_path / name}:") for problem in lint([str(tmp_path)]).problems]

    return of


def within(namespace, resource):
    return resource | {"metadata": resource["metadata"] | {"namespace": namespace}}


@pytest.mark.parametrize(
    ("text", "start", "cause"),
    [
        (HEAD + "  python:\n    source: |\n      x = 1\n      def execute(:\n", "9: error", "SyntaxError"),
        (HEAD + '  python:\n    source: "\\n\\n\\ndef execute(:"\n', "7: error", "line 4: SyntaxError"),
        (BUILTIN + "\tgroup: g\n", "7: error", "spaces, not tabs"),
        (BUILTIN + "  group: {{ .Values.group }}\n", "7: error", "render it first"),
        (BUILTIN + "  version: Note: new\n", "7: error", "in quotes"),
        (BUILTIN + "  version: !important one\n", "7: error", "read as a tag"),
        (BUILTIN + "  version: a\x1b[2J\n", "7: error", "U+001B"),
        (BUILTIN + '  "\\e[2J": 1\n', "7: error", "\\u001b[2J: unknown field"),
        (BUILTIN + "  parameters: {default: .inf}\n", "7: error", "no number .inf"),
        (BUILTIN + "  parameters: {properties: {y: {}, on: {}}}\n", "7: error", 'read as "true"'),
        (BUILTIN.replace("apiV", "ApiV").replace("kind", "Kind"), "1: error", "apiVersion: required"),
        (BUILTIN + "  returns:\n    enum:\n    - a\n    - off\n", "10: warning", "reads off as false"),
        (BUILTIN + "  returns:\n    const: 01234\n", "8: warning", "reads 01234 as 668"),
        (BUILTIN + "  parameters:\n    default: null\n", "8: warning", "one JSON string"),
        (BUILTIN + "  approval:\n", "7: warning", "counts as left out"),
        (BUILTIN + "  requiredPolicies:\n  - rules\n", "8: warning", '"rules" is not in these files'),
        (f"```yaml\n{BUILTIN}```\n", "1: error", "Markdown code fence"),
        (BUILTIN.replace(": ", ":\xa0", 1), "1: error", "no-break space"),
        (BUILTIN + "  group:g\n  version: v\n", "7: error", '":" and a space'),
        (BUILTIN + "  group\uff1ag\n", "7: error", '":" and a space'),
        (BUILTIN + "   group: g\n", "7: error", "indentation"),
        (RULE + "! args.ok\n", "7: error", "read as a tag"),
        (RULE + "!has(args.a) || args.b\n", "7: error", "starts with one of !"),
        (RULE + "!sql(args.sql, 'sqlite').readOnly\n", "7: error", "starts with one of !"),
        (RULE + '"a" in args.b\n', "7: error", "whole value in quotes"),
        (BUILTIN + "  parameters:\n    properties:\n      y: {type: number}\n", "8: error", "unquoted y, n"),
        (BUILTIN + "  returns:\n    type: string\n    enum: [on, off]\n", "9: error", "on and off"),
        ("\n", "1: error", "the file is empty"),
        ("kind: Service\napiVersion: v1\n", "", "found no resource of toolcrib.dev"),
    ],
    ids=range(29),
)
def test_a_problem_has_its_line_severity_and_cause(problems, text, start, cause):
    problem, *others = sorted(problems(text=text), key=lambda problem: "error" not in problem)
    assert all("warning" in other and "kubectl reads" in other for other in others)
    assert problem.startswith(start) and cause in problem


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"builtin"', '"enabled": false, "enabled": true, "builtin"', '"enabled" is given twice'),
        ('"A tool."', "NaN", "9: error: not valid JSON: there is no number NaN"),
        ('"A tool."', '"{NaN\\"", "description": ""', '9: error: not valid JSON: the key "description" is given twice'),
        ('"A tool."', '// note\n"A tool."', "no comments"),
        ('"echo"', '"echo",', "Remove the comma"),
        ('"A tool."', '"\\ud83d"', "line 9"),
        ('"A tool."', '"\\ud83d\\ude42",\n"grup": 1', "10: error: Tool a: spec.grup"),
    ],
)
def test_faulty_json_is_refused(problems, old, new, cause):
    (problem,) = problems(text=json.dumps(tool("a"), indent=2).replace(old, new), name="t.json")
    assert cause in problem


def test_policies_are_held_against_the_tools_of_their_namespace(problems):
    paged, rule = tool("a", parameters=PAGED), {"action": "Deny", "when": "args.pagesize > 1"}
    (problem,) = problems(paged, policy("p", rule))
    assert "warning: ToolPolicy p: spec.rules[0].when" in problem and "pagesize" in problem
    (problem,) = problems(within("one", paged), within("two", paged), within("three", policy("p")))
    assert "warning: ToolPolicy p: spec.tools: selects no Tool" in problem
    assert not problems(within("one", tool("a", requiredPolicies=["p"])), policy("p"))


@pytest.mark.parametrize(
    ("selector", "selects"),
    [
        *(({"names": ["b", name]}, True) for name in ("get_a", "get_*", "*_a", "g?t_a", "[gs]et_a")),
        *(({"names": [name]}, False) for name in ("get", "get_ab", "set*")),
        ({"groups": ["g"], "matchLabels": {"k": "v"}}, True),
        ({"groups": ["x", "g"]}, False),
        ({"groups": ["x"]}, False),
        ({"names": ["b"], "matchLabels": {"k": "v"}}, False),
    ],
)
def test_a_policy_is_warned_of_only_if_it_or_an_entry_selects_nothing(problems, selector, selects):
    found = problems(tool("get-a", labels={"k": "v"}, group="g"), tool("b"), policy("p", tools=selector))
    assert ["selects no Tool" in problem for problem in found] == ([] if selects else [True])


def test_every_kind_with_a_crd_is_read_from_files():
    assert set(KINDS) == {crd["spec"]["names"]["kind"] for crd in definitions()}


async def test_a_problem_is_printed_in_an_ascii_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "spec.größe: unknown" in (await toolcrib("lint", "-", stdin=BUILTIN + "  größe: 1", check=False)).stdout


def test_a_faulty_resource_brings_no_warnings_about_its_absence(problems):
    assert len(problems(tool("a", enabled="no"), policy("p"))) == 1
    assert len(problems(tool("a", requiredPolicies=["p"]), policy("p", tools={}))) == 1


def test_a_secret_for_tools_is_checked_without_being_quoted(problems):
    (problem,) = problems(tool("a"), secret("s", pin=314159), secret("Not_Ours", labelled=False, pin=1))
    assert "stringData.pin: must be text" in problem and "314159" not in problem


def test_inline_source_is_never_run(problems, tmp_path):
    assert not problems(inline("a", f"open({str(tmp_path / 'ran')!r}, 'w')\ndef execute(): ..."))
    assert not (tmp_path / "ran").exists()


def test_the_examples_are_clean():
    for folder in (ROOT / "examples").iterdir():
        if list(folder.glob("*.yaml")):
            assert lint([str(folder)]).problems == []


async def test_the_exit_status_fails_on_errors_and_with_strict_on_warnings():
    doubtful = BUILTIN + "  requiredPolicies: [p]\n"
    assert (await toolcrib("lint", "-", stdin=doubtful)).stdout.startswith("<stdin>:7: warning: Tool a: ")
    assert (await toolcrib("lint", "--strict", "-", stdin=doubtful, check=False)).returncode == 1
    done = await toolcrib("lint", "-o", "json", "-", stdin=BUILTIN + "  grup: g\n", check=False)
    problem = {"file": "<stdin>", "line": 7, "message": "Tool a: spec.grup: unknown field", "severity": "error"}
    assert (done.returncode, json.loads(done.stdout)["problems"]) == (1, [problem])


def test_aliases_of_one_long_text_count_by_its_length(problems):
    text = BUILTIN + f"  parameters:\n    examples: [&long {'x' * 2**20}{', *long' * 200}]\n"
    assert problems(text=text) == ["8: error: not valid YAML: aliases expand to more than the limit of 128 MiB"]
