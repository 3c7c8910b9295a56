"""Watch what a model meets after release."""
