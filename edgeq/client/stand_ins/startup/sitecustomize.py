"""`edgeq exec` puts this folder on PYTHONPATH, so every Python that the command starts runs this file.

It keeps to syntax that any Python can read.
"""

import os
import sys

OLDEST_PYTHON = (3, 10)

if sys.version_info >= OLDEST_PYTHON:
    import _edgeq_hook

    _edgeq_hook.install()

# Step aside, and run the sitecustomize that this one hid.
_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]
_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
    sys.modules["sitecustomize"] = _this_module
