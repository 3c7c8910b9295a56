"""`--by`, `--reason` and `--key`."""

from argparse import Namespace

from vitrail.project.signing import Signer
from vitrail.release.ledger import Decider


def decider(args: Namespace) -> Decider:
    return Decider(args.by or "", args.reason or "", args.key and Signer.from_file(args.key))
