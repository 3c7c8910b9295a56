"""`torchrun ... -m vitrail.training FOLDER` does the job in that folder. So does plain `python`."""

import logging
import sys
from pathlib import Path

from vitrail.errors import VitrailError
from vitrail.files import write_bytes
from vitrail.training.job import Job, event_line
from vitrail.training.team import joined
from vitrail.training.trainer import train_bundle


def main(folder: Path) -> int:
    job, rows = Job.load(folder)
    with joined() as team, (folder / "events.jsonl").open("a", buffering=1) as events:
        logging.basicConfig(format="%(message)s", level="INFO" if team.leads else "ERROR")
        try:
            train_bundle(job, rows, team, lambda event: events.writelines(event_line(event)))
        except VitrailError as error:
            write_bytes(folder / "error.txt", str(error).encode())
            print(error, file=sys.stderr)
            return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
