"""A patient's record as a model reads it: events up to the prediction time, and table columns."""
