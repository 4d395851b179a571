"""Saving from a finalizer. By then `sys.modules` is empty, yet NumPy and pandas import inside their functions."""

import atexit
import sys
from types import ModuleType

_LIBRARIES = {"numpy", "scipy", "pandas", "xarray", "pyarrow", "ml_dtypes", "numcodecs", "warnings"}
_modules: dict[str, ModuleType] = {}


@atexit.register
def _remember_libraries() -> None:
    _modules.update({name: each for name, each in sys.modules.copy().items() if name.partition(".")[0] in _LIBRARIES})


def let_libraries_import() -> None:
    if sys.is_finalizing():
        sys.modules.update(_modules)
