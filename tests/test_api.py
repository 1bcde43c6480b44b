"""Whatever `api.txt` records must keep working. Run this file to record new names, which removes none."""

import inspect
import types
import typing
from pathlib import Path

import pytest
import typer

import smc
from smc.cli.commands import app

RECORD = Path(__file__).with_name("api.txt")


def parameters(function):
    """Each as it is written, with a star before those that are keyword-only."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    for one in inspect.signature(function).parameters.values():
        default = "" if one.default is one.empty else "=" + getattr(one.default, "__name__", repr(one.default))
        if one.name != "self":
            yield marks.get(one.kind.name, "") + one.name + default.replace(" ", "")
        if str(one.annotation).startswith("Unpack["):
            (options,) = typing.get_args(typing.get_type_hints(function)[one.name])
            yield from (f"*{name}=" for name in options.__annotations__)


def members(path, value):
    if isinstance(value, types.ModuleType):
        for name in value.__all__:
            yield from members(f"{path}.{name}", getattr(value, name))
    elif isinstance(value, type):
        own = [kind for kind in value.__mro__ if kind.__module__.startswith("smc.")]
        made_by_users = "__init__" in {name for kind in own for name in vars(kind)}
        made_by_users &= not value.__module__.startswith(("smc.results", "smc.ssm.views", "smc.comparison"))
        made_by_users = made_by_users and not any(name.startswith("_") for name in inspect.signature(value).parameters)
        yield path, list(parameters(value)) if made_by_users else []
        for name in sorted({name for kind in own for name in (*vars(kind), *inspect.get_annotations(kind))}):
            if not name.startswith("_"):
                member = getattr(value, name, None)
                yield f"{path}.{name}", list(parameters(member)) if callable(member) else []
    else:
        yield path, list(parameters(value)) if callable(value) else []


def present():
    commands = typer.main.get_command(app).commands
    flags = {
        f"command:{name}": [
            f"*{flag}" + "=" * (not one.required) for one in command.params for flag in one.opts + one.secondary_opts
        ]
        for name, command in commands.items()
    }
    return dict(members("smc", smc)) | flags


def recorded():
    return {name: rest for name, *rest in map(str.split, RECORD.read_text("utf-8").splitlines())}


def still_works(old, new):
    """Parameters may be added if they have defaults, and after any that can be given by position."""
    before, after = ([word for word in words if not word.startswith("*")] for words in (old, new))
    optional = all("=" in word or word.startswith(("**", "...")) for word in set(new) - set(old))
    return set(old) <= set(new) and after[: len(before)] == before and optional


def broken(now):
    return [name for name, old in recorded().items() if name not in now or not still_works(old, now[name])]


def test_nothing_recorded_is_broken():
    assert broken(present()) == []


def test_everything_public_is_recorded():
    assert present() == recorded(), "Run: python -m tests.test_api"


@pytest.mark.parametrize("new", ["a *c=1", "b a *c=1", "a b *c=2", "a b *c=1 *d", "a d=0 b *c=1", "a *b *c=1"])
def test_a_break_is_noticed(new):
    assert still_works(["a", "b", "*c=1"], ["a", "b", "e=0", "*d=0", "*c=1"])
    assert not still_works(["a", "b", "*c=1"], new.split())


if __name__ == "__main__":
    if names := broken(now := present()):
        raise SystemExit(f"These would break programs: {names}")
    RECORD.write_text("".join(" ".join([name, *words]) + "\n" for name, words in now.items()), "utf-8")
