"""Studies from a PACS, and results back to it."""

import logging

# Their records quote ids and addresses.
for _name in ("pynetdicom", "dicomweb_client", "highdicom", "hl7"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False
