"""Taking the place of `onnxruntime` in this process."""

import sys
import warnings
from importlib.machinery import PathFinder

_NAME, _OWN = "onnxruntime", "popfit.onnxruntime"


def install() -> None:
    """Makes every later `import onnxruntime` in this process give `popfit.onnxruntime`. Call it before importing what uses that.

    If ONNX Runtime is installed too, its tools that are written in Python, such as `onnxruntime.transformers`, can still be imported.
    """
    own = sys.modules[_OWN]
    if sys.modules.get(_NAME) not in (None, own):
        warnings.warn("onnxruntime has been imported already, and the modules that did so go on using it", stacklevel=2)
        for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
            del sys.modules[name]
    sys.modules.update(
        {name.removeprefix("popfit."): it for name, it in [*sys.modules.items()] if name.startswith(_OWN)}
    )
    real = PathFinder.find_spec(_NAME)
    own.__path__.extend(path for path in real and real.submodule_search_locations or () if path not in own.__path__)
