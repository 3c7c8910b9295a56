"""Studies from a PACS, and results back to it."""

import logging

from vitrail.errors import needing

with needing("hospital"):
    import dicomweb_client  # noqa: F401
    import hl7  # noqa: F401
    import pynetdicom  # noqa: F401

# Their records quote ids and addresses.
for _name in ("pynetdicom", "dicomweb_client", "highdicom", "hl7"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False
