"""Print the dependencies that the markers pick on Linux for a machine, such as armv7l, on Python 3.11."""

import sys
from pathlib import Path

import tomllib
from packaging.requirements import Requirement

device = {
    "sys_platform": "linux",
    "platform_machine": sys.argv[1],
    "platform_release": "6.6.0",
    "python_version": "3.11",
}
project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in map(Requirement, project["dependencies"]):
    if not requirement.marker or requirement.marker.evaluate(device):
        print(f"{requirement.name}{requirement.specifier}")
