"""What the command line says: short lines on standard error, in terms of its own options."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator

USERS_MODULE = "users_model"
_SPELLINGS = {
    r"day_first=True": "--day-first",
    r"day_first=False": "--month-first",
    r"\bdate_format=": "--date-format ",
    r"\b(separator|decimal|missing|timezone|encoding|sheet|method|by)=": r"--\1 ",
    r"; see \.errors": "",
    r"^time_unit must": "--time-unit must",
    r"\bn_particles\b": "--particles",
    r"pass time_unit='row'( to the model)?": "pass --time-unit row",
}


def say(words: str) -> None:
    print(words, file=sys.stderr)


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """Print each warning as one line, and turn an error into one line and an exit status of 1."""
    with warnings.catch_warnings(action="default"):
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {_in_options(str(message))}")
        try:
            yield
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(1) from None
        except Exception as error:
            say(f"error: {_explain(error)}")
            raise SystemExit(1) from None


def _explain(error: Exception) -> str:
    """Return an error's message and notes, with the line of the user's file that raised it, if one did."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    frames = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == USERS_MODULE
    ]
    plain = isinstance(error, ValueError | OSError | ImportError)
    words = [str(error) if plain else f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    return _in_options(" ".join(words)) + "".join(frames[-1:])


def _in_options(words: str) -> str:
    """Respell the library's keyword arguments as command-line options."""
    for spelling, flag in _SPELLINGS.items():
        words = re.sub(spelling, flag, words)
    return words
