"""Gives the package its native libraries: those that npm has built, or else new ones from ../native."""

from __future__ import annotations

import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent


class BuildWithLibraries(build_py):
    def run(self) -> None:
        super().run()
        if (HERE / "fairgate/fairgate.so").exists():
            return
        editable = getattr(self, "editable_mode", False)
        package = (HERE if editable else Path(self.build_lib)) / "fairgate"
        try:
            subprocess.run(["sh", HERE.parent / "native/build.sh", package], check=True)
        except (OSError, subprocess.CalledProcessError):
            print("fairgate: the native library was not built, so writers get no queue.", file=sys.stderr)


# The libraries suit one platform, and any Python.
setup(
    cmdclass={"build_py": BuildWithLibraries},
    options={"bdist_wheel": {"plat_name": sysconfig.get_platform()}},
)
