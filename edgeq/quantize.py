"""Keeps the released `from edgeq.quantize.checkpoint import recipe_plan` working.

Importing this module puts it in the place of the function `edgeq.quantize`, so it can be called as that.
"""

import sys
from types import ModuleType

from edgeq.api.quantizing import quantize
from edgeq.quantizer import checkpoint


class _CallableModule(ModuleType):
    __call__ = staticmethod(quantize)


sys.modules[__name__].__class__ = _CallableModule
sys.modules[f"{__name__}.checkpoint"] = checkpoint
