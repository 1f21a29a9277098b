"""SciPy's special functions, imported in an order that is safe on threads.

`scipy.special` imports a submodule of `scipy.linalg` before that package, which deadlocks with
another thread's import of the package.
"""

import scipy.linalg  # noqa: F401
from scipy import special as special
