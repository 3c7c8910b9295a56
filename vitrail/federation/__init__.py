"""Training and testing across hospitals, each of which keeps its data."""

import logging
import os

from vitrail.errors import needing

# gRPC would write each refused call to the terminal, and can hang the workers that read files.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
with needing("federated"):
    import flwr  # noqa: F401

logging.getLogger("flwr").setLevel(logging.CRITICAL)  # it speaks of clients by number
