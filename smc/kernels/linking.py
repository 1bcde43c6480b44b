"""Spares Numba the work that our kernels do not need, which is about a third of its time.

The methods that are overridden here are private to Numba. They are tried on a tiny kernel before their first use. If
that fails, Numba's own compiler is used. It gives the same results, but may take minutes over a first run.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types
from numba.core import codegen, compiler

# These passes serve `with` blocks, closures, array expressions, literal types and branches on types. Kernels have none.
_UNUSED_PASSES = {
    *("WithLifting", "InlineClosureLikes", "RewriteDynamicRaises", "MakeFunctionToJitFunction", "DeadBranchPrune"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass", "InlineOverloads"),
    *("NopythonRewrites", "RewriteSemanticConstants"),
}


class _KernelLibrary(codegen.JITCodeLibrary):
    """Numba optimises each function three times, so as to prune reference counts. Here once is enough."""

    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        """Only shrink the code, so that it is quick to copy into its callers."""
        module.data_layout = self._codegen._data_layout
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.run(module, self._pass_builder())

    def _optimize_final_module(self) -> None:
        builder = self._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)

    def _pass_builder(self) -> Any:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = False  # Lanes do both by hand.
        options.loop_vectorization = True
        return llvm.create_pass_builder(self._codegen._tm, options)


class _RoutineLibrary(_KernelLibrary):
    """Holds a routine as LLVM's intermediate code, which each kernel that calls it links in and optimises.

    Numba would also optimise it on its own and make machine code of it, with all that it calls, though that never runs.
    """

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


class _KernelCompiler(compiler.Compiler):
    library_class = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [entry for entry in pipeline.passes if entry[0].__name__ not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _RoutineCompiler(_KernelCompiler):
    library_class = _RoutineLibrary

    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)
        assert not isinstance(result.signature.return_type, types.Array), "its caller would free that array twice"
        return result


@functools.cache
def _shortcuts_work() -> bool:
    try:
        routine = numba.njit(lambda x: x + 1, pipeline_class=_RoutineCompiler, no_cpython_wrapper=True)
        return bool(numba.njit(lambda x: 2 * routine(x), pipeline_class=_KernelCompiler)(1) == 4)
    except Exception:  # Another release may differ in any way.
        return False


def kernel_compiler(*arguments: Any) -> Any:
    return (_KernelCompiler if _shortcuts_work() else compiler.Compiler)(*arguments)


def routine_compiler(*arguments: Any) -> Any:
    return (_RoutineCompiler if _shortcuts_work() else compiler.Compiler)(*arguments)
