"""The digests that `from_files` first saw at each ToolServer. With no status to hold them, they are kept on disk."""

import os
import tempfile
from pathlib import Path

import msgspec

from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.manifests import Manifest


class _Stored(msgspec.Struct):
    """A file of pins. `file` and `server` are there for people to read."""

    file: str
    server: str
    pins: dict[str, str]


class Pins:
    """The pins of one ToolServer in one file."""

    def __init__(self, manifest: Manifest) -> None:
        self._file, self._server = os.path.abspath(manifest.file), manifest.resource["metadata"]["name"]
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self.path = Path(state, "toolcrib/pins", f"{self._server}-{jsontext.digest(self._file)}.json")

    def read(self) -> dict[str, str] | None:
        """None if the server has never been read. A damaged file is an error, or it would mean trusting afresh."""
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=_Stored).pins
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise ToolcribError(f"cannot read its pins from {self.path}: {error}") from None

    def write(self, pins: dict[str, str]) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as file:
                file.write(msgspec.json.encode(_Stored(self._file, self._server, pins)))
            os.replace(file.name, self.path)
        except OSError as error:
            advice = "Set spec.accepted, or XDG_STATE_HOME"
            raise ToolcribError(f"cannot keep its pins in {self.path} ({error.strerror}). {advice}") from None
