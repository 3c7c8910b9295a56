"""The data audit. A check is a function from the audited data to findings."""
