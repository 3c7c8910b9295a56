"""One flow for each of the four stages."""

from prefect import flow

from vitrail import tasks
from vitrail.steps.release import Outcome


@flow(flow_run_name="define", persist_result=False)
def define(project: str = ".") -> None:
    """What is the model for, and what would be good enough?"""
    tasks.define(project)


@flow(flow_run_name="prepare", persist_result=False)
def prepare(project: str = ".") -> None:
    """Can this data be trusted?"""
    tasks.scan(project)
    tasks.ingest(project)
    tasks.validate(project)
    tasks.split(project)
    tasks.audit(project)


@flow(flow_run_name="train", persist_result=False)
def train(project: str = ".") -> None:
    """Which model?"""
    tasks.train(project)
    tasks.evaluate(project)


@flow(flow_run_name="release", persist_result=False)
def release(project: str = ".") -> Outcome:
    """May it be used?"""
    tasks.gate(project)
    tasks.snapshot(project)
    return tasks.promote(project)
