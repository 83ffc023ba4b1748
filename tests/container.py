"""A real Apptainer container, whose Python has torch and the packages that torch requires, and nothing else.

Its image is an empty folder. This machine's /usr, Python and packages are bound into it, so nothing is downloaded.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

PYTHON = "/opt/site/bin/python"  # inside the container
PACKAGES = "/opt/packages"  # where this machine's packages are bound. They are not on the container's sys.path
# Apptainer needs more rights to run as root than as an ordinary user. In a user namespace, root's files stay readable.
AS_ORDINARY_USER = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]


class ContainerUnavailable(Exception):
    """This machine cannot run the container. The message says why."""


@dataclass(frozen=True)
class Container:
    apptainer: str
    image: Path
    python: str = PYTHON

    def wrapper(self, *flags):
        """Return the words that run a command in the container. `flags` are more options, such as --cleanenv.

        As is usual with Apptainer, the container sees /tmp and the working folder, unless --contain is given.
        """
        binds = ["/usr", sys.base_prefix, f"{sysconfig.get_path('purelib')}:{PACKAGES}:ro"]
        user = AS_ORDINARY_USER if os.geteuid() == 0 else []
        options = ["--no-home", f"--bind={','.join(dict.fromkeys(binds))}", *flags]
        return [*user, self.apptainer, "--silent", "exec", *options, str(self.image)]


def build_container(image, packages=("torch",)):
    """Make a container in the new folder `image`, with these installed packages and all that they require."""
    apptainer = shutil.which(os.environ.get("SCALING_TEST_APPTAINER", "apptainer"))
    if not apptainer:
        raise ContainerUnavailable("there is no Apptainer: set SCALING_TEST_APPTAINER to the path of its program")
    _make_file_system(image)
    _make_venv(image / "opt" / "site", packages)
    container = Container(apptainer, image)
    trial = subprocess.run([*container.wrapper(), PYTHON, "-c", ""], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        raise ContainerUnavailable(f"Apptainer cannot run here: {trial.stderr.strip()}")
    return container


def _make_file_system(image):
    for folder in ("usr", "tmp", "etc", "proc", "sys", "dev", "var/tmp", f".{PACKAGES}", f".{sys.base_prefix}"):
        (image / folder).mkdir(parents=True, exist_ok=True)
    for name in ("passwd", "group", "hosts"):
        (image / "etc" / name).touch()
    for name in ("bin", "lib", "lib64"):
        (image / name).symlink_to(f"usr/{name}")


def _make_venv(venv, packages):
    """Make a virtual environment in which each package is a link to this machine's."""
    release = f"python{sys.version_info.major}.{sys.version_info.minor}"
    base = Path(sys.base_prefix, "bin")
    site_packages = venv / "lib" / release / "site-packages"
    site_packages.mkdir(parents=True)
    (venv / "bin").mkdir()
    (venv / "bin" / "python").symlink_to(base / release)
    (venv / "pyvenv.cfg").write_text(f"home = {base}\ninclude-system-site-packages = false\n")
    for name in _top_level_names(packages):
        (site_packages / name).symlink_to(f"{PACKAGES}/{name}")


def _top_level_names(packages):
    """Return the files and folders in site-packages that belong to these packages, or to any that they require."""
    names = set()
    seen = set()
    to_visit = [Requirement(package) for package in packages]
    while to_visit:
        requirement = to_visit.pop()
        if str(requirement) in seen:
            continue
        seen.add(str(requirement))
        distribution = importlib.metadata.distribution(requirement.name)
        names.update(line.split(",")[0].split("/")[0] for line in distribution.read_text("RECORD").splitlines())
        for required in map(Requirement, distribution.requires or []):
            extras = requirement.extras or {""}
            if not required.marker or any(required.marker.evaluate({"extra": extra}) for extra in extras):
                to_visit.append(required)
    return names - {"..", "__pycache__"}
