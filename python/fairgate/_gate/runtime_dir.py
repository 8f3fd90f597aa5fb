"""The gate's folder, and facts about the database file.

Nothing here opens the file: closing any descriptor of it would drop SQLite's locks in this process.
"""

from __future__ import annotations

import os
import stat

from .._cleanup import pass_on_foreign

# On these, WAL's shared memory is not shared, or may not be.
_NETWORK_FILE_SYSTEMS = {
    "nfs": "NFS",
    "nfs4": "NFS",
    "cifs": "SMB",
    "smb3": "SMB",
    "9p": "9P (a Windows drive under WSL)",
    "drvfs": "a Windows drive under WSL",
    "ceph": "CephFS",
    "afs": "AFS",
    "lustre": "Lustre",
    "gpfs": "GPFS",
    "beegfs": "BeeGFS",
    "panfs": "PanFS",
    "pvfs2": "OrangeFS",
    "vboxsf": "a VirtualBox shared folder",
    **dict.fromkeys(["fuse", "fuseblk", "virtiofs"], "a FUSE mount"),
}
MOUNTS = "/proc/self/mountinfo"


class Unavailable(Exception):
    """No broker can be had here. The message says why, as a clause."""


class RuntimeDir:
    """The private folder of a file's broker. Whoever answers there is believed, so nobody may share it."""

    def __init__(self, file: str) -> None:
        if os.name != "posix":
            raise Unavailable("Windows is not supported")
        self.file = file
        self.folder = f"{file}-gate"
        me = os.geteuid()
        try:
            self.owner = os.stat(file).st_uid
        except FileNotFoundError:
            self.owner = me
        self.mine = self.owner == me
        if not self.mine and me != 0:
            raise Unavailable(f"{self.folder} serves only its owner (uid {self.owner}) and root")

    def exists(self) -> bool:
        """Raises `Unavailable` if the folder is there and should not be trusted."""
        try:
            found = os.lstat(self.folder)
        except FileNotFoundError:
            return False
        if not stat.S_ISDIR(found.st_mode):
            fault = "is a symbolic link" if stat.S_ISLNK(found.st_mode) else "is not a folder"
        elif found.st_uid != self.owner:
            fault = f"belongs to uid {found.st_uid}, not to uid {self.owner}"
        elif found.st_mode & 0o077:
            fault = f"is open to other users (mode {found.st_mode & 0o777:o})"
        else:
            return True
        raise Unavailable(f"{self.folder} {fault}, so it cannot be trusted; remove it")

    def open_lock(self, name: str) -> int:
        """A descriptor to `flock`. Root makes nothing in another user's folder, and locks the one above."""
        if not self.mine:
            return os.open(os.path.dirname(self.file), os.O_RDONLY)
        try:
            os.mkdir(self.folder, 0o700)
        except FileExistsError:
            self.exists()
        else:
            with open(f"{self.folder}/.gitignore", "wb") as ignore:
                ignore.write(b"*\n")
        return os.open(f"{self.folder}/{name}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def file_id(file: str) -> str | None:
    """Tells this file from another that later takes its name."""
    try:
        found = os.stat(file)
    except OSError as error:
        pass_on_foreign(error)
        return None
    return f"{found.st_dev}:{found.st_ino}"


def network_fault(file: str) -> str | None:
    """Why WAL and the broker are unsafe for this file, if they are."""
    try:
        device = os.stat(os.path.dirname(file)).st_dev
        with open(MOUNTS, "rb") as mounts:
            wanted = b"%d:%d" % (os.major(device), os.minor(device))
            kinds = [line.partition(b" - ")[2].split()[0] for line in mounts if line.split()[2] == wanted]
    except OSError as error:
        pass_on_foreign(error)
        return None
    name = _NETWORK_FILE_SYSTEMS.get(os.fsdecode(kinds[0]).partition(".")[0]) if kinds else None
    return name and f"the file is on {name}, where WAL is not safe"


def disk_is_full(file: str) -> bool:
    try:
        disk = os.statvfs(os.path.dirname(file))
    except AttributeError:
        return False
    except OSError as error:
        pass_on_foreign(error)
        return False
    return (disk.f_blocks > 0 and disk.f_bavail == 0) or (disk.f_files > 0 and disk.f_ffree == 0)


def gate_is_off() -> bool:
    return os.environ.get("FAIRGATE", "").lower() == "off"
