"""Images, masks and boxes in memory, and where they lie in the patient."""
