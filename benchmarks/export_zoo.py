"""Lay out the tasks that a referee script knows as a folder for peers.py: export_zoo.py REFEREE.py FOLDER"""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np

referee, folder = runpy.run_path(sys.argv[1]), Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
for name, task in referee["TASKS"].items():
    if referee["load"](referee["source"](name)).get_input_details()[0]["dtype"] == np.float32:
        shutil.copyfile(referee["source"](name), folder / f"{name}.tflite")
        for part in ("calibration", "evaluation"):
            x, y = referee["split"](task, part)
            np.savez(folder / f"{name}.{part}.npz", x=x.astype(np.float32), y=y)
