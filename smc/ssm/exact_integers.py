"""The integers that a model's methods are given. They guard against two faults of NumPy's own integers.

A product or a power of one that would overflow is computed in floats. The complement ``~a`` of zeros and ones is
-1 and -2, which are both true, so it may be used only as a bit mask.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from smc.errors import ModelError
from smc.tracing.symbol import truncations

_PRODUCTS = np.multiply, np.square, np.power


class IntegerArray(np.ndarray):
    """An integer state. It and its copies report floats that are written into them, and products that overflow."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.dtype.kind == "i" and np.asarray(value).dtype.kind == "f":
            truncations.get([]).append(True)
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        result = array.view(np.ndarray)
        result = result if result.ndim else result[()]
        if context is None:
            return result
        ufunc, arguments = context[:2]
        return _checked(ufunc, arguments[: ufunc.nin], result)


def _arithmetic(function: Callable[..., Any], ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        plain = _plain(operands[::-1] if is_reflected else operands)
        with np.errstate(over="ignore"):
            return _checked(ufunc, plain, function(*plain))

    return method


class Integer(np.int64):
    """A cell of an integer column. It stays an integer, since it may be an index, a key or a timestamp."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        plain = _plain(operands)
        result = getattr(ufunc, method)(*plain, **options)
        return _checked(ufunc, plain, result) if method == "__call__" and not options else result

    def __repr__(self) -> str:
        return repr(np.int64(self))

    __add__ = _arithmetic(operator.add, np.add)
    __radd__ = _arithmetic(operator.add, np.add, is_reflected=True)
    __sub__ = _arithmetic(operator.sub, np.subtract)
    __rsub__ = _arithmetic(operator.sub, np.subtract, is_reflected=True)
    __mul__ = _arithmetic(operator.mul, np.multiply)
    __rmul__ = _arithmetic(operator.mul, np.multiply, is_reflected=True)
    __pow__ = _arithmetic(operator.pow, np.power)
    __rpow__ = _arithmetic(operator.pow, np.power, is_reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv, np.floor_divide)
    __mod__ = _arithmetic(operator.mod, np.remainder)
    __neg__ = _arithmetic(operator.neg, np.negative)
    __abs__ = _arithmetic(operator.abs, np.absolute)
    __invert__ = _arithmetic(operator.invert, np.invert)


class _Complement(NDArrayOperatorsMixin):
    """The result of ``~`` on zeros and ones. It becomes an ordinary array once it has masked one, by ``&``."""

    def __init__(self, bits: Any) -> None:
        self._bits = bits

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert):
            self._refuse()
        bits = [operand._bits if isinstance(operand, _Complement) else operand for operand in operands]
        result = ufunc(*bits, **options)
        return _Complement(result) if np.min(result, initial=0) < 0 else _wrapped(result)

    def __getitem__(self, key: Any) -> _Complement:
        return _Complement(self._bits[key])

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            "It applies ~ to integers that are 0 or 1. That gives -1 or -2, which are both true. "
            "Write `value == 0` or `1 - value` instead."
        )

    __array__ = __bool__ = __int__ = __float__ = _refuse


def _checked(ufunc: np.ufunc, operands: Any, result: Any) -> Any:
    """Return the result of an operation on integers: as floats if it overflowed, and otherwise guarded."""
    if not isinstance(result, np.ndarray | np.generic) or result.dtype != np.int64:
        return result
    if ufunc is np.invert and np.all((result == -1) | (result == -2)):
        return _Complement(np.asarray(result))
    if ufunc in _PRODUCTS:
        floats = ufunc(*(np.asarray(operand, float) for operand in operands))
        if np.abs(floats).max(initial=0) >= 2.0**63:
            truncations.get([]).append(True)
            return floats
    return _wrapped(result)


def _wrapped(integers: Any) -> Any:
    return Integer(integers) if isinstance(integers, np.generic) else integers.view(IntegerArray)


def _plain(operands: tuple[Any, ...]) -> list[Any]:
    return [np.int64(operand) if type(operand) is Integer else operand for operand in operands]
