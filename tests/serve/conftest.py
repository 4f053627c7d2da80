import os
from importlib.util import find_spec

# Some devices have no wheel for the client. Under CI its absence is an error.
collect_ignore_glob = [] if find_spec("tritonclient") or os.environ.get("CI") else ["test_*.py"]
