"""Copies of vitrail, installed as a user would install them."""

import os
import shutil
import subprocess
import sys
import sysconfig

from helpers import CHECKOUT, tree_digest

PIP = ["-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def newcomers_environment():
    return {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "PYTHONPATH"))}


def call(*command, cwd, env=None):
    env = env or {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit_checkout(folder):
    """The working tree, in a repository of its own."""
    ignored = shutil.ignore_patterns(
        ".*", "build", "examples", "artifacts", "synthetic", "*.egg-info", "__pycache__"
    )
    shutil.copytree(CHECKOUT, folder, symlinks=True, ignore=ignored)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        call(*git, *step, cwd=folder)
    return folder


def install(repository, folder, source):
    """Returns the environment, and each file of the package with its digest."""
    folder.mkdir()
    call(sys.executable, "-m", "venv", "--without-pip", venv := folder / "venv", cwd=folder)
    # Borrows the locked dependencies. The editable install is a .pth hook, and is not borrowed.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, target = venv / "bin/python", f"git+{repository.as_uri()}"
    if source == "wheel":
        call(python, *PIP, "wheel", *OFFLINE, repository, cwd=folder)
        (target,) = folder.glob("*.whl")
    call(
        python, *PIP, "install", "--ignore-installed", "--no-compile", *OFFLINE, target, cwd=folder
    )
    return venv, {
        path.relative_to(site): own for path, own in tree_digest(site / "vitrail").items()
    }
