"""Atomic writes. A file is written beside its target and then renamed, so a crash leaves the old one or the new."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

FilePath = str | os.PathLike[str]


def check_target(path: FilePath) -> Path:
    """Return the resolved path, or raise an error if its folder is missing or it names something other than a file."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be saved, as there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} cannot be saved, as it is a folder or a device. Name a file.")
    return target


@contextlib.contextmanager
def atomic_write(path: FilePath) -> Iterator[Path]:
    """Yield the path of a draft, which replaces `path` if the block raises no error."""
    target = check_target(path)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
