import json

import pytest

from tests.harness import names, policy, tool, until, with_echo
from toolcrib import Toolbox, ToolcribError
from toolcrib.resources import yamltext

RESOURCES = [tool("a", description="Line one.\nLine 🙂.\n"), tool("b"), policy("p", tools={"names": ["b"]})]
CLEAN = yamltext.dump(RESOURCES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.yaml", CLEAN.encode()),
        ("bom.yml", CLEAN.encode("utf-8-sig")),
        ("powershell.YAML", CLEAN.encode("utf-16")),
        ("crlf.yaml", CLEAN.replace("\n", "\r\n").encode()),
        ("empties.yaml", f"---\n# none\n---\n{CLEAN}---\n---\nkind: Service\napiVersion: v1\n".encode()),
        ("nulls.yaml", CLEAN.replace("spec:\n", "spec:\n  version:\n", 1).encode()),
        ("list.yaml", yamltext.dump([{"apiVersion": "v1", "kind": "List", "items": RESOURCES}]).encode()),
        ("list.json", json.dumps({"kind": "List", "items": RESOURCES}, indent="\t").encode("utf-8-sig")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    async with Toolbox.from_files(tmp_path) as box:
        listed = with_echo(box).tools(format="mcp")
    assert [(entry["name"], entry["description"]) for entry in listed] == [("a", "Line one.\nLine 🙂.\n")]


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("action:", "acton:"), r"t.yaml:\d+: error: ToolPolicy p: spec.rules\[0\]"),
        (CLEAN.replace("---\n", ""), "given twice"),
        (CLEAN.replace("kind: ToolPolicy", "kind: Toolpolicy"), "kind: must be one of"),
        (CLEAN.replace("toolcrib.dev/", "toolcrib.io/"), "t.yaml:1: .*apiVersion"),
        (CLEAN + "---\n" + CLEAN, "also defined at"),
        (yamltext.dump([tool("a-b"), tool("a.b")]), '"a-b" and "a.b" both claim'),
        (yamltext.dump([tool("a", parameters={"description": "x" * 210_000})]), "limit of 200 KiB"),
        (yamltext.dump([tool("a", http={"url": "http://h/{id}"})]), '"id" is not among the parameters'),
        ("a: [", "t.yaml:2: error: not valid YAML"),
        ("- " * 100_000, "limit of 64"),
        ("a: &a [*a]", "aliases expand"),
        (BOMB, "aliases expand"),
        ("", "t.yaml:1: error: the file is empty"),
    ],
    ids=range(13),
)
async def test_a_faulty_file_is_refused_with_its_line_and_cause(tmp_path, text, cause):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(ToolcribError, match=cause):
        async with Toolbox.from_files(tmp_path):
            pass


async def test_edits_are_followed_and_a_broken_one_keeps_what_was_loaded(tmp_path, caplog):
    file = tmp_path / "t.yaml"
    file.write_text(CLEAN)
    async with Toolbox.from_files(tmp_path) as box:
        file.write_text(CLEAN.replace("Deny", "Dney"))
        await until(lambda: "keeping the tools" in caplog.text)
        assert names(with_echo(box)) == ["a"]
        file.write_text(yamltext.dump([tool("b")]))
        await until(lambda: names(box) == ["b"])


async def test_a_file_left_empty_does_not_lift_its_policy(tmp_path, caplog):
    (tmp_path / "tools.yaml").write_text(yamltext.dump(RESOURCES[:2]))
    (rules := tmp_path / "rules.yaml").write_text(yamltext.dump(RESOURCES[2:]))
    async with Toolbox.from_files(tmp_path) as box:
        rules.write_text("")
        await until(lambda: "the file is empty" in caplog.text)
        assert names(with_echo(box)) == ["a"]
        rules.unlink()
        await until(lambda: names(box) == ["a", "b"])
