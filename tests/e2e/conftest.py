"""Finds or makes the cluster. $KUBECONFIG and ~/.kube/config are never used."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
import pytest_asyncio
from pytest_kind import KindCluster

from tests.e2e.site import Site
from tests.harness import ROOT


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    """A kubeconfig, and the image that its cluster can run."""
    if missing := [program for program in ("helm", "kubectl") if not shutil.which(program)]:
        pytest.exit(f"the end-to-end suite needs {' and '.join(missing)} on the PATH", 2)
    if kubeconfig := os.environ.get("TOOLCRIB_E2E_KUBECONFIG"):
        if ":" not in (image := os.environ.get("TOOLCRIB_E2E_IMAGE", "")):
            pytest.exit("set TOOLCRIB_E2E_IMAGE to a REPOSITORY:TAG that the cluster can run", 2)
        yield Path(kubeconfig).resolve(), image
        return
    if not all(map(shutil.which, ("kind", "docker"))):
        pytest.exit("install Docker and kind, or set TOOLCRIB_E2E_KUBECONFIG to a cluster that can be thrown away", 2)
    image = "localhost/toolcrib:e2e"
    subprocess.run(["docker", "build", "--tag", image, ROOT], check=True)
    # pytest-kind's own kind is too old for Kubernetes 1.30, and it would take over a cluster of the same name.
    kubeconfig = tmp_path_factory.mktemp("kind") / "kubeconfig"
    kind = KindCluster(f"toolcrib-{uuid.uuid4().hex[:8]}", kubeconfig, kind_path=Path(shutil.which("kind")))
    try:
        kind.create()
        kind.load_docker_image(image)
        yield kubeconfig, image
    finally:
        kind.delete()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def site(target, tmp_path_factory):
    site = Site(*target, tmp_path_factory.mktemp("e2e"))
    await site.refuse_if_in_use()
    try:
        await site.open()
        yield site
    finally:
        await site.close()
