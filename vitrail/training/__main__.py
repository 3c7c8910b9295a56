"""`torchrun ... -m vitrail.training FOLDER` does the job in that folder. So does plain `python`."""

import sys
from pathlib import Path

from vitrail.errors import VitrailError
from vitrail.files import write_bytes
from vitrail.training.launch import take_part


def main(folder: Path) -> int:
    try:
        take_part(folder)
    except VitrailError as error:
        write_bytes(folder / "error.txt", str(error).encode())
        print(error, file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
