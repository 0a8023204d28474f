"""`python -m toolcrib.upstreams.stdio.portable FOLDER` makes a copy of the bridge that runs in any Linux image.

A server's image may have no Python, no shell, or another C library. So the pod's init container, which runs Toolcrib's
image, copies all that the bridge needs into a volume: the interpreter, its libraries and their loader, and the
packages that the bridge imports.
"""

import importlib
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_UNUSED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "test", "idlelib", "tkinter", "ensurepip", "lib2to3", "config-*", "pydoc_data"),
    *("*.opt-?.pyc", "*.c", "*.pyx", "sitecustomize.py"),
)


def command(folder: str) -> list[str]:
    """What runs the copy. The image's own loader, libraries and Python settings play no part."""
    python = [f"{folder}/bin/ld.so", "--library-path", f"{folder}/lib", f"{folder}/bin/python"]
    return [*python, "-I", "-S", "-B", "-X", "utf8", "-m", "toolcrib.upstreams.stdio"]


def copy_to(folder: Path) -> None:
    importlib.import_module("toolcrib.upstreams.stdio.program")
    standard = Path(sysconfig.get_path("stdlib"))
    library = folder / sys.platlibdir / standard.name
    shutil.copytree(standard, library, ignore=_UNUSED, dirs_exist_ok=True)
    files = {name: Path(file) for name, module in sys.modules.items() if (file := getattr(module, "__file__", None))}
    for name, file in files.items():
        if "." not in name and name != "__main__" and name not in sys.stdlib_module_names:
            if file.stem == "__init__":
                shutil.copytree(file.parent, library / name, ignore=_UNUSED, dirs_exist_ok=True)
            else:
                shutil.copy(file, library)

    for name in ("bin", "lib"):
        (folder / name).mkdir(exist_ok=True)
    shutil.copy(sys.executable, folder / "bin/python")
    binaries = [sys.executable, *(str(file) for file in files.values() if file.suffix == ".so")]
    linked = subprocess.run(["ldd", *binaries], check=True, capture_output=True, text=True).stdout
    for name, path in set(re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x", linked, re.MULTILINE)):
        shutil.copy(path, folder / "lib" / name if name else folder / "bin/ld.so")  # Only the loader has no name.


if __name__ == "__main__":
    copy_to(Path(sys.argv[1]))
