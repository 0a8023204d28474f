"""A snapshot of etcd keeps an approval's uid and status, so the cluster alone cannot tell that it was used since."""

import asyncio
import contextlib
import shutil
import signal

from tests.harness import Space, System, answers, tool, until
from toolcrib.clients.kubernetes.cluster import Cluster


async def test_a_used_approval_does_not_run_again_after_etcd_is_restored(tmp_path):
    with contextlib.closing(await asyncio.to_thread(System, tmp_path)) as system:
        etcd, snapshot = system.folder / "data/etcd", tmp_path / "snapshot"
        async with Cluster(system.kubeconfig, namespace="shop") as cluster:
            await (space := Space(system, cluster)).open()
            await space.approvers("alice")
            await space.put(tool("pay", approval={}))
            async with space.connect() as box:
                name = (await answers(box, "pay", "pending")).approval
                await space.decide(name, "alice")
                system.local.processes.running["etcd"].send_signal(signal.SIGSTOP)
                shutil.copytree(etcd, snapshot)
                system.local.processes.running["etcd"].send_signal(signal.SIGCONT)
                assert (await box.resume(name)).status == "ok"
            async with system.without("kube-apiserver"):
                await asyncio.to_thread(system.local.processes.stop, "etcd")
                shutil.rmtree(etcd)
                snapshot.rename(etcd)
                system.local.processes.start("etcd")
            assert await space.phase(name) in ("Pending", "Approved")
            async with space.connect() as box:
                assert (await box.resume(name)).reason == "outcome_unknown" and not box.ran
                assert await space.phase(name) == "Unknown"
                await space.put(tool("later"))
                await until(lambda: len(box.tools()) == 2)
