"""A trail of one test's own: a real Redis, an archive, and a real S3 server for those that ask."""

import asyncio
import contextlib
import itertools
import json
import math
import os
import signal
import socket
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime

import aiohttp

from tests.harness import until
from tests.toolbox.own_redis import own_redis
from toolcrib.admin.audit import Query, Trail, keys
from toolcrib.admin.audit.archive import Archive
from toolcrib.admin.audit.archiver import Archiver
from toolcrib.admin.audit.verify import Verification
from toolcrib.admin.local import programs
from toolcrib.clients.audit_streams import AuditStreams

DAY = 86_400
START = datetime(2024, 3, 1, tzinfo=UTC).timestamp()


class Site:
    """The variables in `environment` lead to it. The archive is the folder `files`, unless they say otherwise."""

    def __init__(self, folder, redis, environment):
        self.folder, self.files, self.redis = folder, folder / "audit", redis
        self.key = keys.from_folder(folder / "keys")
        self.environment = {
            "TOOLCRIB_REDIS_URL": redis.url,
            "TOOLCRIB_AUDIT_ARCHIVE": self.files.as_uri(),
            "TOOLCRIB_AUDIT_PUBLIC_KEY": str(folder / "keys/audit.pub"),
        } | environment
        self.streams = AuditStreams(redis.url)
        self._numbers = defaultdict(lambda: itertools.count(1))

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, folder, monkeypatch, **environment):
        async with own_redis(folder) as redis:
            site = cls(folder, redis, environment)
            for name, value in site.environment.items():
                monkeypatch.setenv(name, value)
            site.archive = Archive.configured(create=True)
            async with contextlib.aclosing(site.streams):
                yield site

    def add(self, count=1, namespace="a", at=None, **fields):
        """Records of calls that ended, and that Redis took, at the time `at`. Gives their numbers."""
        when = datetime.fromtimestamp(at or time.time(), UTC).isoformat()
        numbers = list(itertools.islice(self._numbers[namespace], count))
        with self.redis.client.pipeline(transaction=False) as batch:
            for number in numbers:
                record = {"time": when, "tool": "t", "status": "ok", "caller": {"user": "carol"}, "seconds": 0}
                text = json.dumps(record | {"writer": f"w-{namespace}", "number": number} | fields)
                batch.xadd(f"toolcrib:{namespace}:audit", {"record": text}, f"{int(at * 1000)}-*" if at else "*")
            batch.execute()
        return numbers

    def archiver(self, delay=60, **options):
        return Archiver(self.streams, self.archive, self.key, delay, **options)

    async def flush(self, archiver=None):
        archiver = archiver or self.archiver()
        while await archiver.round(hurry=True):
            pass

    def segments(self):
        return sorted(self.files.rglob("*.jsonl.gz"))

    async def archived(self, *namespaces, **wanted):
        """What the archive alone holds."""
        return [entry.record async for entry in Trail(None, self.archive).scan(Query(namespaces or ["a"], **wanted))]

    async def problems(self, since=-math.inf, until=0):
        check = Verification(self.archive, self.key.public_key(), since, until)
        return [problem async for problem in check.problems(None, lambda _: None)]

    @contextlib.asynccontextmanager
    async def program(self, *options, **environment):
        """`toolcrib archiver`, once it has started. It is killed at the end."""
        command = sys.executable, "-m", "toolcrib", "archiver", f"--key-folder={self.folder / 'keys'}", *options
        variables = os.environ | self.environment | environment
        process = await asyncio.create_subprocess_exec(*command, env=variables, stderr=asyncio.subprocess.PIPE)
        try:
            await process.stderr.readline()
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


class S3:
    """SeaweedFS on loopback, with the bucket `audit`."""

    def __init__(self, process, port):
        self._process = process
        self.environment = {
            "TOOLCRIB_AUDIT_ARCHIVE": "s3://audit/a/prefix",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "archiver",
            "AWS_SECRET_ACCESS_KEY": "secret",
        }

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, folder):
        folder.mkdir()
        credentials = [{"accessKey": "archiver", "secretKey": "secret"}]
        users = [{"name": "archiver", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}]
        (folder / "s3.json").write_text(json.dumps({"identities": users}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        with contextlib.ExitStack() as stack:
            ports = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names
            }
        command = (
            *(await programs.installed(("seaweedfs",)) / "weed", "server", "-s3", "-s3.config=s3.json", "-dir=."),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0", "-master.raftHashicorp"),
            *(f"-{name}={port}" for name, port in ports.items()),
        )
        with open(folder / "log", "w") as log:
            process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=log, stderr=log)

        async def ready():
            """Writing a file through the filer makes the bucket, and shows that there is a volume to write to."""
            filer, s3 = (f"http://127.0.0.1:{ports[name]}" for name in ("filer.port", "s3.port"))
            with contextlib.suppress(aiohttp.ClientError):
                async with (
                    aiohttp.request("GET", f"{s3}/status"),
                    aiohttp.request("PUT", f"{filer}/buckets/audit/ready", data=b"x" * 9999) as answer,
                ):
                    return answer.ok

        try:
            await until(ready, 120)
            yield cls(process, ports["s3.port"])
        finally:
            process.kill()
            await process.wait()

    @contextlib.contextmanager
    def away(self):
        """Requests that were sent meanwhile are carried out afterwards, even those of an archiver that has died."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)
