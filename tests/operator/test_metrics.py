"""The operator's /metrics."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import tool, until


async def test_each_scrape_counts_the_resources_as_they_are_now(space):
    arguments = map(str, space.system.local.processes.running["operator"].args)
    (address,) = (word.removeprefix("--listen=") for word in arguments if word.startswith("--listen="))

    async def counts_are(**expected):
        async with aiohttp.request("GET", f"http://{address}/metrics") as page:
            families = text_string_to_metric_families(await page.text())
        samples = next(family.samples for family in families if family.name == "toolcrib_operator_resources")
        return expected == {s.labels["state"]: s.value for s in samples if s.labels["served_namespace"] == space.name}

    await space.put(tool("a"), tool("b"), tool("c", enabled=False))
    await until(lambda: counts_are(Serving=2, Disabled=1))
    await space.put(tool("c"))
    await until(lambda: counts_are(Serving=3))
