import gzip
import random
import shutil
import time

import pytest

from tests.audit.rig import DAY, START
from tests.harness import toolcrib
from toolcrib.admin.audit import keys
from toolcrib.admin.audit.archive import Archive
from toolcrib.core.errors import ToolcribError


@pytest.fixture
async def files(site):
    """Four segments of the namespace `a`, each of its own day."""
    for day in range(4):
        site.add(3, at=START + day * DAY)
    await site.flush()
    assert await site.problems() == []
    return site.segments()


def named(site, file):
    return str(file.relative_to(site.files))


async def test_a_change_to_any_byte_is_found_and_its_file_named(site, files):
    chance = random.Random(1)
    for file in (files[1], site.files / "checkpoint"):
        whole = file.read_bytes()
        flips = [
            whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :] for at in range(len(whole))
        ]
        for changed in (*flips[:16], *flips[16::7], *flips[-9:], whole + gzip.compress(b"{}\n"), whole[:-1], b""):
            file.write_bytes(changed)
            assert (await site.problems())[0].startswith(f"{named(site, file)} was changed")
        file.write_bytes(whole)


async def test_a_search_that_meets_a_damaged_segment_says_so(site, files):
    files[1].write_bytes(files[1].read_bytes()[:-12] + b"x" * 12)
    with pytest.raises(ToolcribError, match=f"{named(site, files[1])} was changed"):
        await site.archived()


@pytest.mark.parametrize(
    ("gone", "said"),
    [
        ([0], "was removed"),
        ([1, 2], "and the 1 before it were removed"),
        ([3], "was cut from the end"),
        ([0, 1, 2, 3], "and the 3 before it were cut from the end"),
    ],
)
async def test_missing_segments_are_named(site, files, gone, said):
    for index in gone:
        shutil.rmtree(files[index].parent)
    if len(gone) == 4:
        shutil.rmtree(site.files / "records")
    assert (await site.problems())[0] == f"{named(site, files[gone[-1]])} {said}"


async def test_copies_and_other_files_are_found(site, files):
    shutil.copy(files[1], copy := files[2].with_name(files[1].name))
    shutil.copy(files[1], stray := files[2].with_name("more.jsonl.gz"))
    assert await site.problems() == [
        f"{named(site, copy)} was moved or reordered: it was sealed as {named(site, files[1])}",
        f"{named(site, stray)} was added: it is not a segment",
    ]


@pytest.mark.parametrize(("index", "said"), [(0, "does not follow"), (3, "does not follow"), (slice(4), "is not the")])
async def test_segments_of_another_archive_with_the_same_key_are_found(site, files, index, said):
    site.redis.client.flushall()
    for day in range(4):
        site.add(3, at=START + day * DAY)
    real, site.archive = site.archive, Archive((site.folder / "other").as_uri(), create=True)
    await site.flush()
    site.archive = real
    for file in files[index] if isinstance(index, slice) else [files[index]]:
        shutil.copy(site.folder / "other" / named(site, file), file)
    assert said in str(await site.problems())


async def test_a_cut_with_an_earlier_checkpoint_put_back_shows_at_once_and_for_good(site, files):
    checkpoint = site.files / "checkpoint"
    earlier, then = checkpoint.read_bytes(), time.time()
    site.add(1)
    await site.flush()
    (cut := site.segments()[-1]).unlink()
    checkpoint.write_bytes(earlier)
    assert "may have been cut from the end" in (await site.problems(until=then))[0]
    await site.flush()
    assert await site.problems(until=then) == [f"{named(site, cut)} was cut from the end"]
    checkpoint.unlink()
    assert "checkpoint is missing" in (await site.problems())[0]


async def test_a_writers_gaps_and_repeats_are_found(site):
    for number in (2, 3, 6, 6):
        site.add(at=START, number=number)
    await site.flush()
    assert [problem.split(": ")[1] for problem in await site.problems()] == [
        "records 1 to 1 of the writer w-a are missing",
        "records 4 to 5 of the writer w-a are missing",
        "record 6 of the writer w-a is repeated or out of order",
    ]


async def test_since_allows_for_days_that_were_deleted_on_purpose_and_no_others(site, files):
    for file in files[:2]:
        file.unlink()
    assert await site.problems(since=START + 2 * DAY) == []
    assert "removed" in (await site.problems(since=START + 2 * DAY - 1))[0]
    files[3].unlink()
    assert "cut from the end" in (await site.problems(since=START + 3 * DAY))[0]
    assert await site.problems(since=START + 4 * DAY) == []


async def test_the_command_needs_only_the_public_key_and_exits_with_1(site, files, monkeypatch):
    monkeypatch.delenv("TOOLCRIB_REDIS_URL")
    (site.folder / "keys/audit.key").unlink()
    keys.from_folder(site.folder / "other")
    assert (await toolcrib("audit", "verify")).stdout.startswith("OK. 12 records in 4 segments")
    for arguments, said in (
        (("verify", "--key", site.folder / "other/audit.pub"), "signed with another key"),
        (("verify", "--key", site.folder / "other/audit.key"), "must be an Ed25519 public key"),
        (("verify", "-n", "typo"), "nothing of the namespace typo"),
        (("-n", "a", "verify"), "options go after"),
    ):
        done = await toolcrib("audit", *arguments, check=False)
        assert done.returncode == 1 and said in done.stdout + done.stderr
