"""Files that hold a run's state: NumPy arrays and a JSON header, in one ``.npz``. Nothing is pickled."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc.io.files import FilePath, atomic_write

FORMAT = 2
SINCE_FORMAT_2 = ".<contents>"  # It marks the items of a fingerprint that format 1 lacks.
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
        except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, cut short, or not a checkpoint of smc ({error}).") from error
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, and this smc reads formats up to {FORMAT}. Upgrade smc.")
    if stored_kind != kind:
        raise ValueError(f"{path} holds a {stored_kind}, not a {kind}.")
    return header, arrays


class Section:
    """A checkpoint's header and arrays, or a part of them. Each item is checked as it is read.

    The names of the part's arrays begin with `prefix`.
    """

    def __init__(
        self, path: FilePath, version: int, header: Any, arrays: Mapping[str, np.ndarray], prefix: str = ""
    ) -> None:
        self.path = path
        self.version = version
        self._header = header
        self._arrays = arrays
        self._prefix = prefix
        self.require(isinstance(header, dict), "a part of the header is no mapping")

    def __contains__(self, name: str) -> bool:
        return self._header.get(name) is not None or self._prefix + name in self._arrays

    def require(self, is_sound: Any, fault: str) -> None:
        if not is_sound:
            raise ValueError(f"{self.path} is damaged, or was not written by smc: {fault}.")

    def part(self, header: Any, prefix: str = "") -> Section:
        """Return the section that has some item of this header for its own."""
        return Section(self.path, self.version, header, self._arrays, self._prefix + prefix)

    def value(self, name: str, *kinds: type) -> Any:
        """Return an item of the header, which must be of one of some types."""
        self.require(name in self._header, f"its header lacks {name!r}")
        value = self._header[name]
        self.require(type(value) in kinds, f"{name!r} is {value!r:.60}")
        return value

    def values(self, name: str, *kinds: type, length: int | None = None) -> tuple[Any, ...]:
        """Return a list in the header, whose items must be of some types."""
        items = self.value(name, list)
        is_sound = length in (None, len(items)) and all(type(item) in kinds for item in items)
        self.require(is_sound, f"{name!r} is {items!r:.60}")
        return tuple(items)

    def count(self, name: str, most: float = 2**62) -> int:
        value = self.value(name, int)
        self.require(0 <= value <= most, f"{name!r} is {value}")
        return value

    def array(self, name: str, shape: tuple[int | None, ...], dtype: type = np.float64, finite: bool = True) -> Any:
        """Return a new array, of a shape in which None is any length."""
        name = self._prefix + name
        self.require(name in self._arrays, f"it lacks the array {name!r}")
        array = self._arrays[name]
        fits = array.ndim == len(shape) and all(size in (None, own) for size, own in zip(shape, array.shape))  # noqa: B905
        self.require(fits, f"the array {name!r} has shape {array.shape}, where {shape} belongs")
        self.require(array.dtype.kind == np.dtype(dtype).kind, f"the array {name!r} holds {array.dtype}")
        self.require(not finite or np.isfinite(array).all(), f"the array {name!r} is not finite")
        return np.array(array, dtype, order="C")


def difference(stored: Mapping[str, str], given: Mapping[str, str], version: int) -> str | None:
    """Describe the first way in which two fingerprints differ, or return None. One was `stored` in some format."""
    for name in {**stored, **given}:
        if version == 1 and SINCE_FORMAT_2 in name:
            continue
        if stored.get(name) != given.get(name):
            return f"{name} was {stored.get(name, 'absent')}, and is now {given.get(name, 'absent')}"
    return None
