"""Compiles a routine only as far as LLVM's intermediate code, which each kernel that calls it links in and optimises.

Numba would also optimise the routine on its own and make machine code of it, with all that it calls, though that copy
never runs. The two methods here are private to Numba. If it renames them, they go unused, and compiling is only slower.
"""

from __future__ import annotations

from typing import Any

from numba.core import codegen, compiler


class _ForLinking(codegen.JITCodeLibrary):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Keep the code for callers. Give the JIT a copy with only the globals, since Numba goes on to set one."""
        self._finalized = True
        self._get_module_for_linking()
        self._final_module = self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class RoutineCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _ForLinking(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
