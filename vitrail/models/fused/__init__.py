"""The models that read a record, with or without images."""
