"""Fresh virtual environments that borrow packages from this one, so that torch is not fetched."""

import os
import shutil
import subprocess
import sys
import venv
from importlib import metadata

from packaging.requirements import Requirement


def output_of(*command, cwd, status=0):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    environment["SAMEDEVICE_SIMULATE"] = "1"
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout if status == 0 else result.stdout + result.stderr


def with_requirements(requirements):
    """The installed distributions that `requirements` name, and all that those require."""
    found, seen = {}, set()
    pending = [Requirement(text) for text in requirements]
    while pending:
        wanted = pending.pop()
        if str(wanted) in seen:
            continue
        seen.add(str(wanted))
        distribution = metadata.distribution(wanted.name)
        found[distribution.name] = distribution
        extras = [{"extra": extra} for extra in ("", *wanted.extras)]
        for needed in map(Requirement, distribution.requires or ()):
            if needed.marker is None or any(map(needed.marker.evaluate, extras)):
                pending.append(needed)
    return found.values()


def link_packages(folder, *requirements):
    """Fill `folder` with these packages and their requirements, and nothing else."""
    for distribution in with_requirements(requirements):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            source, target = distribution.locate_file(name), folder / name
            if source.exists() and not target.exists():
                try:
                    target.symlink_to(source, source.is_dir())
                except OSError:  # Windows lets few users make links
                    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    return folder


class Environment:
    """A venv in `folder` that sees `packages`. Its commands run in `self.work`."""

    def __init__(self, folder, packages):
        venv.create(folder / "venv", symlinks=os.name != "nt")
        self.scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
        self.executable = shutil.which("python", path=self.scripts)
        self.work = folder / "work"
        self.work.mkdir()
        site_packages = next((folder / "venv").glob("**/site-packages"))
        (site_packages / "borrowed.pth").write_text(str(packages))

    def python(self, *arguments, status=0):
        return output_of(self.executable, *arguments, cwd=self.work, status=status)

    def samedevice(self, *arguments):
        return output_of(shutil.which("samedevice", path=self.scripts), *arguments, cwd=self.work)

    def install(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.executable]
        return output_of(*pip, "install", *arguments, cwd=self.work)
