"""NumPy's private modules, which moved in 2.0."""

import importlib
from typing import Any

import numpy as np

_CORE = "numpy.core" if np.lib.NumpyVersion(np.__version__) < "2.0.0" else "numpy._core"
methods: Any = importlib.import_module(f"{_CORE}._methods")
multiarray: Any = importlib.import_module(f"{_CORE}._multiarray_umath")
