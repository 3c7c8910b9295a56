"""Files on huggingface.co. The local cache comes first, so only a first run needs the network."""

import logging
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from vitrail.errors import Unavailable

log = logging.getLogger(__name__)


def cached(repository: str, file: str) -> Path | None:
    with suppress(LocalEntryNotFoundError):
        return Path(hf_hub_download(repository, file, local_files_only=True))
    return None


def fetch(repository: str, file: str, remedy: str) -> Path:
    if path := cached(repository, file):
        return path
    log.info("Downloading %s of %s from huggingface.co.", file, repository)
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's errors differ between its HTTP clients
        raise Unavailable(
            f"{file} of {repository} is not cached, and downloading it failed "
            f"({type(error).__name__}). {remedy}"
        ) from error
