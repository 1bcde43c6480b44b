"""Files that hold a run's state: NumPy arrays and a JSON header, in one ``.npz``. Nothing is pickled."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc.io.files import FilePath, atomic_write

FORMAT = 2
_HEADER = "header"
_PAGE = 4096  # The header is padded to whole pages, so that growing counters do not grow the file.


def write(path: FilePath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write a checkpoint atomically. `kind` names what it holds, and `read` must be given the same."""
    text = json.dumps({"format": FORMAT, "kind": kind, "arrays": list(arrays), **header}).encode()
    padded = np.frombuffer(text.ljust(-(-len(text) // _PAGE) * _PAGE), np.uint8)
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.savez(file, **{_HEADER: padded, **arrays})


def read(path: FilePath, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays. Raise `ValueError` if the file is damaged, newer, or of another kind."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                if stored.zip is None or stored.zip.testzip() is not None:
                    raise zipfile.BadZipFile("a checksum is wrong")
                arrays = dict(stored)
            header = json.loads(arrays.pop(_HEADER).tobytes())
            version = header["format"]
            stored_kind = header["kind"]
            if version <= FORMAT and header["arrays"] != list(arrays):
                raise zipfile.BadZipFile("some arrays are missing")
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, cut short, or not a checkpoint of smc ({error}).") from error
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, and this smc reads formats up to {FORMAT}. Upgrade smc.")
    if stored_kind != kind:
        raise ValueError(f"{path} holds a {stored_kind}, not a {kind}.")
    return header, arrays


def difference(stored: Mapping[str, str], given: Mapping[str, str]) -> str | None:
    """Describe the first way in which two fingerprints differ, or return None if they are the same."""
    for name in {**stored, **given}:
        if stored.get(name) != given.get(name):
            return f"{name} was {stored.get(name, 'absent')}, and is now {given.get(name, 'absent')}"
    return None
