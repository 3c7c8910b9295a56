"""The typed configuration: params.yaml and pipelines.yaml."""
