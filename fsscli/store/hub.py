"""Files from the Hugging Face hub. They are kept in its client's own cache, which other programs share."""

from pathlib import Path

from fsscli.errors import FssError
from fsscli.progress import Reporter

LONGEST_TIMEOUT = 86_400  # seconds. The client fails to connect if a user allows it more than 24 days.


class DownloadFailed(FssError):
    """The hub cannot be reached, or refuses."""


def downloaded(repository: str, file: str) -> Path | None:
    """The copy on this machine. It asks no server."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file)
    return Path(found) if isinstance(found, str) else None


def download(repository: str, file: str, what: str, remedy: str, reporter: Reporter) -> Path:
    """The client draws its own bar on a terminal. ``remedy`` says how to use a copy that came another way."""
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    try:
        megabytes = (hf_hub_download(repository, file, dry_run=True).file_size or 0) / 1e6
        reporter.note(f"Downloading {what}, once: {megabytes:,.0f} MB into {constants.HF_HUB_CACHE}")
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise DownloadFailed(
            f"{what[0].upper()}{what[1:]} could not be downloaded ({type(error).__name__}). "
            f"Fetch {file} from huggingface.co/{repository} and {remedy}."
        ) from error
