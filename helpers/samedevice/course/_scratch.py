"""Files and processes for lessons, kept out of the learner's own folder."""

import atexit
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

_LOOPBACK = {"linux": "lo", "darwin": "lo0"}
_SECONDS_ALLOWED = 600


def use_scratch_folder(*subfolders: str) -> None:
    """Work from now on in a temporary folder, which is deleted when Python exits.

    Calling it again returns to the same folder, with its files as they are.
    """
    folder = _scratch_folder()
    for name in ("", *subfolders):
        (folder / name).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)


@cache
def _scratch_folder() -> Path:
    folder = tempfile.TemporaryDirectory(prefix="samedevice-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    atexit.register(os.chdir, tempfile.gettempdir())  # runs first: Windows keeps a folder in use
    return Path(folder.name)


def run_python(arguments: str, *, folder: str = ".", allow: tuple[int, ...] = (0,)) -> str:
    """Run `python ARGUMENTS` as a new process of this Python, and return its standard output.

    Arguments are split at spaces. An exit code that is not in `allow` raises `RuntimeError`
    with all that the process printed.
    """
    # A file that is saved twice in one second would otherwise be read from stale bytecode.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8"}
    if sys.platform in _LOOPBACK:
        # Left alone, gloo listens on the address of the machine's name, which may not resolve.
        environment["GLOO_SOCKET_IFNAME"] = _LOOPBACK[sys.platform]
    process = subprocess.run(
        [sys.executable, *arguments.split()],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_SECONDS_ALLOWED,
    )
    if process.returncode not in allow:
        raise RuntimeError(
            f"`python {arguments}` ended with exit code {process.returncode}. It printed:\n"
            f"{process.stdout}{process.stderr}"
        )
    return process.stdout
