"""vitrail with no extra installed."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from helpers import CHECKOUT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
EXTRAS = {k: v for k, v in PROJECT["optional-dependencies"].items() if k not in ("all", "dev")}
# By extra, the first thing that its feature does.
FEATURES = {
    "federated": "import vitrail.federation.links",
    "hospital": "import vitrail.hospital.cohort",
    "onnx": "import vitrail.models.onnx_export",
    "privacy": "from vitrail.training.private import noise_for; noise_for(8, 1e-5, 1)",
    "ray": "from vitrail.backends.ray import cluster; cluster('').__enter__()",
    "s3": "from vitrail.data.buckets import _client; _client(0, ())",
    "text": "from vitrail.networks.text_encoder import TextEncoder; TextEncoder({}, b'')",
}
WITHOUT = """
import json, sys
from pathlib import Path

hidden, features = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(hidden))
import vitrail
from vitrail.errors import InputError


def refusal(code):
    try:
        exec(code, {})
    except InputError as error:
        return str(error)


root = Path(vitrail.__file__).parent
files = [path for folder in root.iterdir() for path in folder.rglob("*.py")]
names = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in files]
names = [n.removesuffix(".__init__") for n in names if not n.endswith(("__main__", "onnx_resize"))]
modules = {name: why for name in names if (why := refusal(f"import {name}"))}
print(json.dumps([modules, {extra: refusal(code) for extra, code in features.items()}]))
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    """By module and by extra, what a user is told."""
    optional = {canonicalize_name(Requirement(own).name) for k in EXTRAS for own in EXTRAS[k]}
    hidden = [
        module
        for module, owners in packages_distributions().items()
        if optional.issuperset(map(canonicalize_name, owners))
    ]
    command = [sys.executable, "-c", WITHOUT, json.dumps([hidden, FEATURES])]
    done = subprocess.run(command, cwd=tmp_path_factory.mktemp("bare"), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_all_but_the_extras_own_modules_import(refusals):
    own = r"^vitrail\.hospital|onnx_export|^vitrail\.federation"
    assert [name for name in refusals[0] if not re.search(own, name)] == []


@pytest.mark.parametrize("extra", FEATURES)
def test_a_feature_gives_its_install_command(refusals, extra):
    assert f"`pip install 'vitrail[{extra}]'`" in refusals[1][extra]


def test_every_extra_is_in_all_and_in_the_docs():
    (everything,) = map(Requirement, PROJECT["optional-dependencies"]["all"])
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (CHECKOUT / "docs/install.md").read_text())
    assert everything.extras == set(EXTRAS) == set(listed) - {"all", "dev"}
