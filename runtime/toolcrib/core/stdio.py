"""What the bridge in front of a stdio server agrees on with those who start it and those who call it."""

from msgspec import Struct

SETTINGS_VARIABLE = "TOOLCRIB_BRIDGE"
SECRETS_VARIABLE = "TOOLCRIB_BRIDGE_SECRETS"
PORT = 8080
"""Where the bridge listens in a pod."""
SCHEME = "stdio"
"""That of a bridge's URL."""
MAX_BYTES = 32 * 2**20
"""The most in one message."""
TOKEN_HEADER = "toolcrib-token"
USER_HEADER = "toolcrib-process"
"""Says whose process a request is for, if each user has one."""
NOT_SENT = -31900
"""The JSON-RPC error with which the bridge refuses a request that it has not passed to the server."""


class BridgeSettings(Struct, frozen=True):
    """The server that a bridge runs. Nothing here is secret."""

    digest: str
    """The path at which it is served."""
    command: list[str]
    env: dict[str, str | None]
    """The value is None for a variable that comes from a Secret."""
    directory: str | None = None
    users: int = 0
    """How many users may have a process of their own. With 0, all callers share one."""
    idle_seconds: float = 0


class BridgeSecrets(Struct, frozen=True):
    """The token that callers must show, and the values of the variables that come from Secrets."""

    token: str
    env: dict[str, str]


class Crash(Struct, frozen=True):
    """How a server last ended by itself, and how often it has."""

    count: int
    ending: str
    """It follows the words "The server"."""
    last_words: str


class Condition(Struct, frozen=True):
    """How a server is doing."""

    problem: str | None = None
    """Why it is not ready, if it is not."""
    crash: Crash | None = None
    starting: bool = False

    def __str__(self) -> str:
        words = self.crash and self.crash.last_words
        return f"{self.problem} Its last words: {words}" if words else self.problem or ""
