"""Root's command may drop to a user who cannot read the libraries, as src/cli/run/public-copy.ts explains."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def _is_public(path: Path) -> bool:
    return all(
        each.stat().st_mode & (stat.S_IXOTH if each.is_dir() else stat.S_IROTH)
        for each in (path, *path.parents)
    )


def _copy_into(folder: Path, files: list[Path]) -> None:
    """Every program will run what is in the folder, so it must be root's alone."""
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != 0 or found.st_mode & 0o022:
        raise PermissionError(folder)
    folder.chmod(0o755)
    for file in files:
        if not (folder / file.name).exists():
            partial = folder / f"{file.name}.{os.getpid()}"
            shutil.copyfile(file, partial)
            partial.chmod(0o755)
            partial.rename(folder / file.name)


def public_library(path: str) -> str:
    """The library, or a copy that every user can load. The copy outlives the run."""
    library = Path(path)
    with suppress(OSError):
        if os.geteuid() != 0 or _is_public(library) or not _is_public(Path(tempfile.gettempdir())):
            return path
        preloaded = sorted((library.parent / "preload").iterdir())
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in (library, *preloaded))).hexdigest()
        folder = Path(tempfile.gettempdir(), f"fairgate-public-{digest[:16]}")
        _copy_into(folder, [library])
        _copy_into(folder / "preload", preloaded)
        # This fails on a file system that is mounted noexec.
        if os.access(folder / library.name, os.X_OK):
            return str(folder / library.name)
    return path
