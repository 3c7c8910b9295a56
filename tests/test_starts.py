"""What training is given: published files, and frames that stand in for a missing image."""

import pandas as pd
import pytest
import torch
from helpers import new_project

from vitrail.errors import CheckFailed
from vitrail.files import sha256_file
from vitrail.language.design import MINILM
from vitrail.networks.text_starts import text_start
from vitrail.project.layout import Project
from vitrail.project.pins import require_as_first_seen
from vitrail.project.setup import make_ready
from vitrail.training.cases import Cases


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_a_published_file_is_pinned_at_first_use(tmp_path, file):
    folder = new_project(tmp_path / "project", root=".", patient="none", label="y")
    make_ready(project := Project.at(folder))

    def check(repository):
        require_as_first_seen(project, "say so", repository, file, path)

    (path := tmp_path / file).write_bytes(b"first")
    check("some/encoder")
    check("some/encoder")
    path.write_bytes(b"second")
    check("another/encoder")
    with pytest.raises(CheckFailed, match=sha256_file(path)):
        check("some/encoder")


def test_each_file_of_a_text_encoder_is_vouched_for(tmp_path):
    seen = []

    def vouch(repository, file, path):
        seen.append(file)
        if file == "model.safetensors":
            raise CheckFailed(repository)

    with pytest.raises(CheckFailed, match=MINILM):
        text_start(MINILM, tmp_path, "", None, vouch)
    assert seen == ["config.json", "tokenizer.json", "model.safetensors"]


def test_no_held_out_frame_stands_in_for_a_missing_image():
    # As `load_cases` lays them out, the second and third would get the held-out fourth's frame.
    sources = [["a"], [], [], ["held out"], ["b"]]
    table = pd.DataFrame({"sources": sources, "start": [0, 1, 1, 1, 2], "count": 1})
    training = Cases(table, torch.zeros(3, 1), streamed=False).only(table.index != 3)
    assert training.places().tolist() == [0, 0, 2, 2]
