"""Saving a model as versioned JSON, and loading it without executing anything from the file."""

import hashlib
import json
import os
import re
from typing import Any

import numpy as np

import fastreg
from fastreg._atomic import replacing
from fastreg._saving.models import describe, rebuild

FORMAT = 1
MOST_BYTES = 256 * 2**20
"""This holds the state of the widest stream, or the moments of about 4,000 columns."""
MOST_DEPTH = 16

_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))

FilePath = str | os.PathLike[str]


def _checksum(document: dict[str, Any]) -> str:
    """Hash the content, not the text, so that a file may be indented or its line ends changed."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _check_limits(text: bytes) -> None:
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is too large: a model file takes at most {MOST_BYTES >> 20} MiB")
    brackets = np.frombuffer(_STRING.sub(b"", text).translate(None, _ALL_BUT_BRACKETS), np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    # Steps of 1 pass the limit before they could wrap round, so one byte a bracket is enough.
    depths = np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int8)
    if depths.max(initial=0) > MOST_DEPTH:
        raise ValueError(f"it is nested more than {MOST_DEPTH} levels deep")


def write(model: Any, path: FilePath, extra: dict[str, Any] | None = None) -> None:
    """Save a fitted model atomically, with the caller's own JSON data."""
    model._check_fitted()
    try:
        document = {"fastreg_format": FORMAT, **describe(model), "extra": extra or {}}
        document["checksum"] = _checksum(document)
        text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode() + b"\n"
        _check_limits(text)
    except ValueError as error:
        raise ValueError(f"cannot save this model: {error}. Pickle it instead") from None
    with replacing(path) as temporary:
        temporary.write_bytes(text)


def _parse(text: bytes) -> dict[str, Any]:
    _check_limits(text)
    try:
        document = json.loads(text.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"it is damaged, or is not a fastreg model: bad JSON ({error})") from None
    version = document.get("fastreg_format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is not a fastreg model")
    if version > FORMAT:
        raise ValueError(
            f"it has format version {version}, which is newer than fastreg {fastreg.__version__} "
            "can read; upgrade fastreg"
        )
    if document.pop("checksum", None) != _checksum(document):
        raise ValueError("it is damaged: its checksum does not match its content")
    if not isinstance(document.get("extra"), dict):
        raise ValueError("it is damaged: extra must be an object")
    return document


def read(path: FilePath) -> tuple[Any, dict[str, Any]]:
    """Return the model in a file, and the data that was saved with it."""
    with open(os.fspath(path), "rb") as file:
        text = file.read(MOST_BYTES + 1)
    try:
        document = _parse(text)
        return rebuild(document), document["extra"]
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def load(path: FilePath) -> Any:
    """Return the model that `save` wrote to a file.

    Nothing in the file is executed, so it need not be trusted.

    Raises
    ------
    ValueError
        If the file is damaged, too large, too deeply nested, or from a newer format.

    Examples
    --------
    >>> import tempfile
    >>> from fastreg import Ridge
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Ridge(2.0).fit([[0], [1], [2]], [1, 3, 5]).save(f"{folder}/model.json")
    ...     load(f"{folder}/model.json")
    Ridge(alpha=2.0)
    """
    return read(path)[0]
