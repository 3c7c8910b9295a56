"""Prefect flows: order and branching only. Each takes the project's folder."""

from vitrail.flows.operations import monitor, retrain
from vitrail.flows.pipelines import pipeline
from vitrail.flows.roadmap import roadmap
from vitrail.flows.stages import define, prepare, release, train

__all__ = ["define", "monitor", "pipeline", "prepare", "release", "retrain", "roadmap", "train"]
