"""Random edits, stops and approvals, while the operator is paused, killed or slow. The model says what may have run.

TOOLCRIB_SOAK is how long to go on, such as 10m, and TOOLCRIB_SEED the first seed. A seed fixes the edits and the
faults, but not the timing.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import os
import signal
import time
from collections import Counter
from random import Random

from tests.harness import until
from tests.model.model import USERS, any_edit, any_moment, manifest
from tests.relay import Relay
from tests.teams import cluster_policy, only
from toolcrib import Caller, Toolbox
from toolcrib.core.errors import ClusterError
from toolcrib.resources.base import duration
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY, NAMESPACE, POLICY, TOOL

SOAK = os.environ.get("TOOLCRIB_SOAK")
SEED = int(os.environ.get("TOOLCRIB_SEED", 0))
FAULTS = ("paused", "slow", "killed", "watches behind", "none")


class Subject:
    """One tool's resources in the cluster, every moment that they have been through, and what broke a promise."""

    def __init__(self, cluster, name, seed, *, approval, baselines):
        self.cluster, self.name, self.random, self.approval = cluster, name, Random(seed), approval
        self.moments, self.baselines = [any_moment(self.random)], baselines
        if baselines:
            self.moments[0] = dataclasses.replace(self.moments[0], baseline=USERS, label=self.random.random() < 0.5)
        self.seen = Counter()
        """For each Toolbox, the earliest moment that it can still be at."""
        self.approved = Counter()
        self.violations = {}

    async def write(self, field, value):
        kind, name = (TOOL, self.name) if field == "tool" else (POLICY, f"{self.name}-{field}")
        if field == "label":
            labels = {self.name: "yes" if value else None}
            return await self.cluster.patch(NAMESPACE, self.cluster.namespace, {"metadata": {"labels": labels}})
        kind = CLUSTER_POLICY if field == "baseline" else kind
        while True:
            with ClusterError.ignoring(409):
                old = await self.cluster.get(kind, name)
                if value is None:
                    return old and await self.cluster.delete(kind, old, as_read=False)
                new = manifest(self.name, field, value, approval=self.approval)
                if old is None:
                    return await self.cluster.create(kind, new)
                return await self.cluster.replace(kind, new | {"metadata": old["metadata"] | new["metadata"]})

    async def create(self):
        # No moment on the way allows more than the first.
        for field in ("baseline", "label") * self.baselines + ("deny", "stop", "grant", "tool"):
            await self.write(field, getattr(self.moments[0], field))

    async def remove(self):
        for field in ("tool", "deny", "stop", "grant") + ("baseline", "label") * self.baselines:
            await self.write(field, None)

    async def edit(self, *, patient):
        """Mostly it keeps a forbidden call forbidden, since only then can a crossing show."""
        for _ in range(self.random.randint(2, 4)):
            now = self.moments[-1]
            for _ in range(self.random.choice([1, 20, 20, 20]) if now.is_closed else 1):
                field, value = any_edit(self.random, now, len(self.moments), baselines=self.baselines)
                if dataclasses.replace(now, **{field: value}).is_closed:
                    break
            await self.change(field, value)
            await asyncio.sleep(self.random.choice([0, 0, 0.02, 0.2]))
        if patient and self.moments[-1].tool:  # Delete it just as the operator's status write has landed.
            await self.change("tool", dataclasses.replace(self.moments[-1].tool, revision=len(self.moments)))
            await until(self.is_observed, 120)
            await self.change("tool", None)

    async def change(self, field, value):
        self.moments.append(dataclasses.replace(self.moments[-1], **{field: value}))
        await self.write(field, value)

    async def is_observed(self):
        tool = await self.cluster.get(TOOL, self.name)
        return tool is None or tool["status"]["observedGeneration"] == tool["metadata"]["generation"]

    def advance(self, box, fits):
        """Moves a Toolbox on to the first moment that fits what it just did, and says whether there is one."""
        found = next((at for at in range(self.seen[box], len(self.moments)) if fits(self.moments[at])), None)
        self.seen[box] = self.seen[box] if found is None else found
        return found is not None

    def note_run(self, box, user, revision, ticket):
        if not any(moment.allows(user, revision) for moment in self.moments):
            self.violations.setdefault("ran though it was never allowed", (user, revision))
        elif not self.advance(box, lambda moment: moment.allows(user, revision)):
            self.violations.setdefault("ran after it was seen to be gone or disabled", (user, revision))
        if self.approval:
            self.approved[user, revision, ticket] -= 1
            if self.approved[user, revision, ticket] < 0:
                self.violations.setdefault("ran more often than it was approved", (user, revision, ticket))

    async def probe(self, box, user, ticket=0):
        result = await box.call(self.name, {"tool": self.name, "user": user, "ticket": ticket}, Caller(user=user))
        if result.reason in ("disabled", "unknown_tool") and not self.approval:
            self.advance(box, lambda moment: moment.answer(user) == result.reason)
        return result

    async def seek_approval(self, boxes, ticket):
        """Asks, has someone decide, and resumes on every Toolbox at once."""
        user, random = USERS[ticket % 2], Random(ticket)
        asked = await self.probe(boxes[0], user, ticket)
        if asked.status == "pending":
            verdict = random.choice(["Approve", "Approve", "Deny"])
            self.approved[user, asked.value["arguments"]["revision"], ticket] += verdict == "Approve"
            with contextlib.suppress(ClusterError):  # A stop may have ended it.
                await self.cluster.patch(
                    APPROVAL, asked.approval, {"spec": {"decisions": {"admin": {"verdict": verdict}}}}
                )
            await asyncio.sleep(random.choice([0, 0.1, 0.5]))
            await asyncio.gather(*(box.resume(asked.approval, Caller(user=user)) for box in boxes * 2))

    async def disagreement(self, boxes):
        """What a Toolbox says that the latest resources do not."""
        for box, user in itertools.product(boxes, USERS):
            now, result = self.moments[-1], await self.probe(box, user)
            got = "ok" if result.status == "pending" else result.reason
            value = result.value["arguments"] if result.status == "pending" else result.value
            if got != now.answer(user) or (got == "ok" and value["revision"] != now.tool.revision):
                return user, result
        return None


class Rig:
    """An operator and two Toolboxes. The operator and one Toolbox reach the API server through relays."""

    def __init__(self, space, folder, stack):
        self.space, self._folder, self._stack = space, folder, stack
        self.subjects, self.runs = {}, 0
        self._operator = contextlib.AsyncExitStack()

    async def start(self):
        enter, space = self._stack.enter_async_context, self.space
        await enter(space.system.without("operator", signal.SIGTERM))
        self.operator_relay = await enter(Relay.before(space.system.folder / "operator.kubeconfig", self._folder / "o"))
        self.agent_relay = await enter(Relay.before(space.agent_kubeconfig, self._folder / "a"))
        await enter(self._operator)
        await self.start_operator()
        self.boxes = [await enter(self.connect(path)) for path in (space.agent_kubeconfig, self._folder / "a")]

    async def start_operator(self):
        command = "operator", f"--kubeconfig={self._folder / 'o'}", "--identity=local", "-n", self.space.name
        self.process = await self._operator.enter_async_context(self.space.system.program(*command))

    @contextlib.asynccontextmanager
    async def connect(self, kubeconfig):
        async with Toolbox.connect(self.space.name, "bot", kubeconfig, redis_url="") as box:

            async def echo(**arguments):
                self.runs += 1
                self.subjects[arguments["tool"]].note_run(box, *map(arguments.get, ("user", "revision", "ticket")))
                return arguments

            box.register(echo)
            yield box

    @contextlib.asynccontextmanager
    async def fault(self, kind, random):
        salt = random.random()
        if kind == "paused":
            self.process.send_signal(signal.SIGSTOP)
        elif kind == "killed":
            await self._operator.aclose()
        elif kind == "slow":
            self.operator_relay.lag = lambda number: Random(number + salt).choice([0, 0.1, 0.3])
        elif kind == "watches behind":
            self.operator_relay.lag = self.agent_relay.lag = lambda number: Random(number + salt).choice([0, 0, 0, 1.5])
        try:
            yield
        finally:
            self.operator_relay.lag = self.agent_relay.lag = lambda number: 0
            if kind == "paused":
                self.process.send_signal(signal.SIGCONT)
        if kind == "killed":
            await self.start_operator()

    async def converge(self):
        give_up = time.monotonic() + 45
        for subject in self.subjects.values():
            await until(subject.is_observed, 60)
            while not subject.violations and (difference := await subject.disagreement(self.boxes)):
                if time.monotonic() > give_up:
                    subject.violations["never caught up"] = difference
                await asyncio.sleep(0.05)

    async def keep_calling(self, boxes):
        plain = [subject for subject in self.subjects.values() if not subject.approval]
        while True:
            for subject, box, user in itertools.product(plain, boxes, USERS):
                await subject.probe(box, user)
            await asyncio.sleep(0.005)

    async def keep_asking(self, subject):
        for ticket in itertools.count(1):
            await subject.seek_approval(self.boxes, ticket)
            await asyncio.sleep(0.1)

    async def play(self, seed):
        random, kind = Random(seed), FAULTS[seed % len(FAULTS)]
        names = [f"s{seed}n{index}" for index in range(10 if kind == "slow" else 24)]
        # Every other round has ClusterToolPolicies. One stands throughout, so Toolboxes lift no stop by themselves.
        cluster, baselines = self.space.cluster, seed % 2 == 1
        if baselines:
            standing = cluster_policy(self.space.name, labels=only(self.space), tools={"names": ["nothing"]})
            standing = await cluster.create(CLUSTER_POLICY, standing)
        self.subjects = {n: Subject(cluster, n, n, approval=n in names[:2], baselines=baselines) for n in names}
        subjects = list(self.subjects.values())
        await asyncio.gather(*(subject.create() for subject in subjects))
        await self.converge()
        for subject in subjects:
            subject.seen.clear()
        async with asyncio.TaskGroup() as group, contextlib.AsyncExitStack() as newcomers:
            boxes = list(self.boxes)
            load = [self.keep_calling(boxes), *(self.keep_asking(each) for each in subjects if each.approval)]
            for task in map(group.create_task, load):
                newcomers.callback(task.cancel)
            async with self.fault(kind, random):
                await asyncio.gather(*(subject.edit(patient=kind == "slow") for subject in subjects))
                boxes.append(await newcomers.enter_async_context(self.connect(self.space.agent_kubeconfig)))
                newcomers.callback(boxes.pop)
            if seed >= len(FAULTS) and random.random() < 0.3:  # It dies half way through catching up.
                async with self.fault("killed", random):
                    await asyncio.gather(*(subject.edit(patient=False) for subject in subjects))
            await self.converge()
        await asyncio.gather(*(subject.remove() for subject in subjects))
        if baselines:
            await cluster.delete(CLUSTER_POLICY, standing, as_read=False)
        return [f"seed {seed} ({kind}): {each.violations} after {each.moments}" for each in subjects if each.violations]


async def test_only_calls_that_the_resources_once_allowed_ever_run(space, tmp_path):
    violations, end = [], time.monotonic() + (duration(SOAK) if SOAK else 0)
    async with contextlib.AsyncExitStack() as stack:
        rig = Rig(space, tmp_path, stack)
        await rig.start()
        for seed in itertools.count(SEED):
            violations += await rig.play(seed)
            print(f"seed {seed}: {rig.runs} calls have run, and {len(violations)} tools broke a promise")
            if seed >= SEED + 2 and time.monotonic() > end:
                break
    assert not violations, "\n".join(violations)
    assert rig.runs
