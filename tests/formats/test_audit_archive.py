"""An archive and records that earlier releases stored still open."""

import base64
import json
import math
from pathlib import Path

from toolcrib.admin.audit import Query, Trail, keys
from toolcrib.admin.audit.archive import Archive
from toolcrib.admin.audit.verify import Verification

FILES = json.loads((Path(__file__).parent / "audit-archive-1.json").read_text())


async def test_an_archive_verifies_and_an_earlier_record_in_it_is_a_call(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(base64.b64decode(content))
    archive = Archive(tmp_path.as_uri())
    check = Verification(archive, keys.public(tmp_path / "audit.pub"), -math.inf, 0)
    assert [problem async for problem in check.problems(None, lambda _: None)] == [] and check.segments == 2
    old, new = [entry.record async for entry in Trail(None, archive).scan(Query(["a"], ["call"], user="carol"))]
    earlier = json.loads((Path(__file__).parent / "format-1-release-0.2.json").read_text())["audit"]
    assert old.items() > json.loads(earlier).items() and new["id"] == "w-a-1"
