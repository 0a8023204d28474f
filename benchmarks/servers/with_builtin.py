"""The `toolcrib` command, with one function registered. `toolcrib serve` by itself offers no built-in tools."""

import toolcrib.toolbox.toolbox
from toolcrib.cli.main import main


async def search(query: str, limit: int, exact: bool, tags: list[str]) -> str:
    return query


class WithSearch(toolcrib.toolbox.toolbox.Toolbox):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.register(search, "echo")


toolcrib.toolbox.toolbox.Toolbox = WithSearch
main()
