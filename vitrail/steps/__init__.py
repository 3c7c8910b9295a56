"""The work of each step, on a project: read inputs, call the library, write outputs.

Prefect tasks, `dvc repro` and the command line all come here. Heavy libraries are imported
inside the steps that need them, so that a run with nothing to do stays quick.
"""
