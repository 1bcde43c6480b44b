"""Lets kernels pass a named tuple of arrays by its address.

Numba would pass each field of each array as an argument of its own, which makes hundreds. Those are slow to compile.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from smc.kernels.intrinsics import intrinsic


class Reference(types.Type):
    """The type of a pointer to a named tuple. It has the tuple's fields; one that is a named tuple is a reference."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference({target})")

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        return f"reference_{self.target.instance_class.__name__}", ()

    def field_type(self, name: str) -> Any:
        kind = self.target[self.target.fields.index(name)]
        return Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


@register_model(Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        return kind.field_type(name) if name in kind.target.fields else None


@lower_getattr_generic(Reference)
def _field(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    address = cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name))
    return address if isinstance(kind.field_type(name), Reference) else builder.load(address)


@intrinsic
def reference(_: Any, fields: Any) -> Any:
    """Copy a named tuple to the stack, where it lasts until the caller returns. The caller must count no references."""
    return Reference(fields)(fields), lambda context, builder, _, args: cgutils.alloca_once_value(builder, args[0])
