"""The first release, taken from git, for the present code to be measured beside."""

import os
import subprocess
import sys
from pathlib import Path

COMMIT = "e0f7aeb"


def install(folder: Path) -> dict[str, str]:
    """Unpacks the release in `folder`. Returns the environment in which this same Python imports it as `rackfit`."""
    package = folder / "rackfit"
    package.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
    (package / "__init__.py").touch()  # or Python would merge it with the installed rackfit, as a namespace package
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-P", "-c", "import rackfit.engine; print(rackfit.engine.__file__)"]
    imported = subprocess.check_output(command, env=environment, text=True).strip()
    assert Path(imported).is_relative_to(package), f"{imported} was imported in place of the release"
    return environment
