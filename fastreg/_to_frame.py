"""Results as a table of the user's own library."""

from importlib.util import find_spec
from typing import Any

_LIBRARIES = ("pandas", "polars", "pyarrow")


def library_of(value: Any) -> str | None:
    """Return the name of the table library that `value` comes from, if any."""
    name = type(value).__module__.partition(".")[0]
    return name if name in _LIBRARIES else None


def make_frame(columns: dict[str, Any], library: str | None = None) -> Any:
    """Return the columns as a table of that library, or of the first that is installed."""
    import narwhals as nw

    backend: Any = library or next(filter(find_spec, _LIBRARIES), None)
    if backend is None:
        raise ImportError("to_frame needs pandas, Polars or PyArrow; install one of them")
    return nw.from_dict(columns, backend=backend).to_native()
