"""The one exception tree."""

import contextlib
from collections.abc import Iterator, Sequence


class ToolcribError(Exception):
    """Something the host program or the person at the terminal must put right."""


class SpecError(ToolcribError):
    """A resource cannot be used. `path` leads from the resource's root to the field at fault."""

    def __init__(self, path: tuple[str | int, ...], cause: str, line: int = 0) -> None:
        super().__init__(f"{dotted(path)}: {cause}" if path else cause)
        self.line = line
        """The line within the field's text, if one is at fault."""
        self.path = path
        self.cause = cause


class ClusterError(ToolcribError):
    """The API server refused a request, or (code 0) could not be reached."""

    def __init__(self, code: int, message: str, causes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.code = code
        self.causes = causes
        """The `reason` of each entry in the answer's `details.causes`."""

    @property
    def passing(self) -> bool:
        """Whether the same request may succeed if it is sent again."""
        return self.code in (0, 410, 429) or self.code >= 500

    @staticmethod
    @contextlib.contextmanager
    def ignoring(code: int) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            if error.code != code:
                raise


class RedisUnavailable(ToolcribError):
    """Redis cannot be used just now."""


def dotted(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
