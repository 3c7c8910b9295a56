"""Prefect flows: order and branching only. Each takes the project's folder."""

from vitrail.flows.roadmap import roadmap
from vitrail.flows.stages import define, prepare, release, train

__all__ = ["define", "prepare", "release", "roadmap", "train"]
