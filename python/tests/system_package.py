"""The package as pip installs it."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

from support import PACKAGE, Case, needs


class Package(Case):
    @needs("pip, setuptools or wheel", all(map(find_spec, ["pip", "setuptools", "wheel"])))
    def test_pip_installs_a_typed_package_with_the_library_and_the_npm_packages_version(self):
        source = shutil.copytree(
            PACKAGE, self.folder / "source", ignore=shutil.ignore_patterns(".*", "build")
        )
        target = self.folder / "installed"
        offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check", "--no-compile"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *offline, "--target", target, source],
            check=True,
            capture_output=True,
        )
        version = json.loads((PACKAGE.parent / "package.json").read_text())["version"]
        self.assertCountEqual(
            [path.name for path in target.iterdir()], ["fairgate", f"fairgate-{version}.dist-info"]
        )
        self.assertTrue((target / "fairgate/py.typed").exists())
        code = """
            import sys
            from fairgate import *
            connect(sys.argv[1]).execute("SELECT fairgate_gated()")
            print(extension_path())
        """
        self.without_node()
        output = self.output(self.spawn(code, env={"PYTHONPATH": str(target)}))
        self.assertEqual(output, str(target / "fairgate/fairgate.so"))
