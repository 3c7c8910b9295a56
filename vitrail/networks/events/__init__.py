"""One encoder of event sequences. `records.design` has its options."""
