"""Numba functions that only compiled code calls. Python must not: they have no code of their own.

Numba would optimise each and make machine code of it, and again within each of its callers.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import compiler


def helper(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return numba.njit(pipeline_class=_ForLinking, **options)(function)


def borrowing(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles without counting references to arrays, which costs more than a short loop does.

    So the function may neither make an array nor return one.
    """
    return helper(function, _nrt=False, **options)


class _ForLinking(compiler.Compiler):
    def define_pipelines(self) -> Any:
        library = self.state.targetctx.codegen().create_library(self.state.func_id.func_qualname)

        def set_aside() -> None:
            library._finalized = True
            library._get_module_for_linking()  # a copy, which it keeps for the callers
            for function in library._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"

        library._optimize_final_module, self.state.library = set_aside, library
        return super().define_pipelines()
