"""Start XPRONET's prototypes as clusters of each finding's joined image and text features."""

import warnings

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn.functional import layer_norm

from vitrail.language.words import BLANK
from vitrail.models.pooled_predictor import embeddings_of
from vitrail.models.writing.network import WritingNetwork
from vitrail.networks.writer import with_none
from vitrail.training.cases import Cases

_A_PROTOTYPE = 4  # cases. A mean of fewer would be too near one patient.


@torch.no_grad()
def start_prototypes(
    network: WritingNetwork, cases: Cases, words: Tensor, labels: Tensor, precision: str
) -> None:
    writer, count = network.writer, network.writer.design.prototypes
    for n, has in enumerate(with_none(labels).T.numpy()):
        rows = np.flatnonzero(has)[: 2 * _A_PROTOTYPE * count]
        if not (clusters := min(count, len(rows) // _A_PROTOTYPE)):
            continue
        own = cases.only(cases.table.index.isin(rows))
        features = network.pooled(own.features(network, precision))
        pooled = features.new_tensor(embeddings_of(features, own.table["count"].tolist()))
        places = words[rows].to(features.device)
        texts = (writer.words(places) * (places >= BLANK)[..., None]).sum(dim=1)
        parts = (writer.patches(network.whole(pooled)), texts)
        joined = torch.cat([layer_norm(part, part.shape[1:]) for part in parts], dim=1)
        with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its start
            centres = kmeans2(joined.double().cpu().numpy(), clusters, minit="points", rng=0)[0]
        writer.rows[n * count : n * count + clusters] = writer.rows.new_tensor(centres)
