"""Fetches a model's folder by its name on the Hugging Face hub. The library itself never uses the network."""

import importlib
import os
import re

from ._errors import FileError, UnavailableError

NETWORK_FILES = ("*.json", "*vocab.txt", "*model*.safetensors")
ONNX_FILES = ("model.onnx*", "onnx/model.onnx*")


def is_hub_name(name: object) -> bool:
    """Whether it is spelt like one, and is no local path."""
    return (
        isinstance(name, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) is not None and not os.path.lexists(name)
    )


def fetch(name: str, revision: str | None, patterns: tuple[str, ...]) -> str:
    """The folder in huggingface_hub's cache, once it has the files that match."""
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        raise UnavailableError(
            f"{name!r} is not a folder here; to fetch it from the hub, install huggingface_hub"
        ) from None
    try:
        return str(hub.snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except (OSError, ValueError) as error:
        raise FileError(f"{name!r} is not a folder here, and the hub does not give it: {error}") from error
