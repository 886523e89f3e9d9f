"""Loading a file of plugins, in Python or in R."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from simstudy_tmle.core.errors import InputError


def load_plugin(path: str | Path) -> None:
    """Run a Python file for its decorators, or an R file for its functions of `(data, setup)` and of `(x, y)`.

    Args:
        path: the `.py` or `.R` file.

    Example:
        >>> Path("mine.py").write_text("import simstudy_tmle as st\\nst.estimator(lambda data, fits: 0, name='zero')")
        >>> st.load_plugin("mine.py")
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"there is no plugin file {path}")
    if path.suffix.lower() == ".r":
        from simstudy_tmle.core.r.functions import load_r

        load_r(path)
    else:
        _load_python(path)


def _load_python(path: Path) -> None:
    """Its functions belong to no module, so they travel to workers whole."""
    sys.path.insert(0, str(path.resolve().parent))
    # A helper module's compiled copy would hide an edit that keeps its size, made within the same second.
    was_set, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        runpy.run_path(str(path), run_name="simstudy_tmle_plugin")
    except Exception as error:
        raise InputError(f"the plugin {path} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)
        sys.dont_write_bytecode = was_set
