"""Locating a model's files, on the hub or in a directory."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub

from sago_ros.errors import ModelError, summarize_error

REQUIRED_FILES = ("config.json", "model.safetensors")

log = logging.getLogger(__name__)


def find_weights(name: str, *extra_files: str) -> Path:
    """Return the directory of the model `name`, and download the files that are not cached."""
    directory = Path(name).expanduser()
    files = (*REQUIRED_FILES, *extra_files)
    if not directory.is_dir():
        if directory.is_absolute() or name.startswith("."):
            raise ModelError(f"There is no model directory {name}.")
        try:
            directory = _download_model(name, files)
        except Exception as error:  # the hub's client raises many unrelated types
            raise ModelError(
                f"Cannot get the weights {name!r} from the model hub ({summarize_error(error)}): "
                "check the name and the network, or pass a directory that contains them."
            ) from error
    if missing := [file for file in files if not (directory / file).is_file()]:
        raise ModelError(f"The model directory {name} lacks {' and '.join(missing)}.")
    return directory


def _download_model(name: str, files: tuple[str, ...]) -> Path:
    cached_paths = [huggingface_hub.try_to_load_from_cache(name, file) for file in files]
    directories = {Path(path).parent if isinstance(path, str) else None for path in cached_paths}
    if len(directories) == 1 and (directory := directories.pop()):
        return directory
    log.info("Downloading %s.", name)
    paths = [Path(huggingface_hub.hf_hub_download(name, file)) for file in files]
    return paths[-1].parent


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Hide transformers' progress bar, and its warnings about the hub's older config files."""
    from transformers.utils import logging as transformers_logging

    level = transformers_logging.get_verbosity()
    had_progress_bar = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(level)
        if had_progress_bar:
            transformers_logging.enable_progress_bar()
