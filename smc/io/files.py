"""Atomic writes. A file is written beside its target and then renamed, so a crash leaves the old one or the new."""

from __future__ import annotations

import contextlib
import ctypes
import os
import secrets
import shutil
import sys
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
    """Yield the path of a draft, which replaces `path` if the block raises no error.

    The draft lies in the target's own folder, so a new file inherits that folder's permissions.
    """
    target = check_target(path)
    draft = target.with_name(f".{target.stem[:50]}.{secrets.token_hex(4)}{target.suffix}")
    draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        (_replace_keeping_permissions if target.exists() else os.replace)(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _replace_keeping_permissions(draft: Path, target: Path) -> None:
    if sys.platform == "win32":  # This call keeps the access control list, which a rename would lose.
        if not ctypes.WinDLL("kernel32", use_last_error=True).ReplaceFileW(
            str(target), str(draft), None, 0, None, None
        ):
            raise ctypes.WinError(ctypes.get_last_error())
        return
    old = target.stat()
    for owner in old.st_uid, -1:  # Only root may give a file away, and some file systems have no permissions.
        with contextlib.suppress(OSError):
            os.chown(draft, owner, old.st_gid)
    with contextlib.suppress(OSError):
        shutil.copystat(target, draft)  # On Linux, this copies an access control list too.
        os.utime(draft)
    os.replace(draft, target)
