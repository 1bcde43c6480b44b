"""Sequential Monte Carlo for state-space models written in plain NumPy."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from smc.public import *  # noqa: F403
else:
    # The library loads when a name is first used, so that `smc --help` does not wait for Numba and pandas.
    def __getattr__(name: str) -> Any:
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"smc.{name}"):
            return importlib.import_module(f"smc.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = importlib.import_module("smc.public")
            globals().update({key: getattr(public, key) for key in public.__all__}, __all__=public.__all__)
        if name not in globals():
            raise AttributeError(
                f"module 'smc' has no attribute {name!r}", name=name, obj=importlib.import_module("smc")
            )
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__getattr__("__all__"))
