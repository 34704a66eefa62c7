"""The two ways in which this package compiles a function.

With NUMBA_DISABLE_JIT=1 both leave plain Python, which a debugger can step through.
"""

import contextlib
import functools
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import overload, register_jitable

from dispersion._typing import Array

_PACKAGE = Path(__file__).parents[1]
# Kernels embed the constants and the inlined functions of all that they may import.
_SOURCE_PATHS = sorted([*_PACKAGE.glob("_kernels/*.py"), *_PACKAGE.glob("_[!_]*.py")])
_SOURCE_DIGEST = zlib.crc32(b"".join(map(Path.read_bytes, _SOURCE_PATHS)))
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


def create_record_dtype(**field_types: Any) -> np.dtype[Any]:
    """Return the dtype of a record with these fields, which are attributes even without numba."""
    assert not any(hasattr(np.record, name) for name in field_types), (
        "numpy's own would be found first"
    )
    return np.dtype((np.record, list(field_types.items())))


def grow_array(records: Array, capacity: int) -> Array:
    """Return a copy of the array `records`, extended with zeroed records to length `capacity`."""
    grown = np.zeros(capacity, records.dtype)
    grown.view(np.uint8)[: records.nbytes] = records.view(
        np.uint8
    )  # far faster than field by field
    return grown


def kernel[F: Callable[..., Any]](function: F, *, brief: bool = False, **options: Any) -> F:
    """Compile a loop that Python or another kernel calls, and cache it on disk.

    `KeyboardInterrupt` is raised only when it returns, and its result is then lost. So it should be
    short, and change a learner in place. It releases the GIL, unless it is too `brief` for that.
    """
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    # Numba files code under this name, and notices changes only in the function's own module.
    # Without the checksum, an upgrade would go on running the old inlined functions.
    function.__qualname__ += f"_{_SOURCE_DIGEST:08x}"
    options |= {"error_model": "numpy"}
    compile_function = numba.njit(nogil=not brief, no_cfunc_wrapper=True, **options)
    compiled = compile_function(function)
    with contextlib.suppress(RuntimeError):  # no directory can be written, so each process compiles
        compiled.enable_caching()

    @functools.wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except _CACHE_ERRORS:  # a full disk or a damaged file, met before the kernel began
            with contextlib.suppress(*_CACHE_ERRORS):
                compiled.recompile()  # which drops the damaged file, for the next process
            compiled = compile_function(function)
            return compiled(*arguments)
        except SystemError as error:  # how Ctrl-C arrives while a tuple of arrays is returned
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    overload(call_kernel, jit_options=options, strict=False)(lambda *_: function)
    return cast(F, call_kernel)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a step of the kernels that allocates nothing. From Python it is a plain function.

    Reference counting is off: on array arguments it would cost more than the step itself.
    """
    options = {"error_model": "numpy", "_nrt": False, "forceinline": True, "no_cfunc_wrapper": True}
    return cast(F, register_jitable(**options)(function))
