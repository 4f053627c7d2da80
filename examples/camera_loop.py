"""Classify frames with whichever rung suits the device now.

python examples/camera_loop.py NAME            from the first camera; needs opencv-python
python examples/camera_loop.py NAME a.jpg ...  from pictures
"""

import sys
import time

import numpy as np
from PIL import Image

import edgeq

FRAMES_PER_S = 10


def camera_frames():
    import cv2

    camera = cv2.VideoCapture(0)
    while (frame := camera.read()[1]) is not None:
        yield Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


name, *pictures = sys.argv[1:]
with edgeq.Model(name, reuse=True) as model:
    for frame in map(Image.open, pictures) if pictures else camera_frames():
        started = time.monotonic()
        _, height, width, channels = model.inputs[0].shape
        pixels = np.asarray(frame.convert("RGB" if channels == 3 else "L").resize((width, height)))
        scores = model(pixels.reshape(height, width, channels) / 255)  # scale it as your model was trained
        print(f"class {scores.argmax()} ({scores.max():.2f}) on {model.variant}")
        time.sleep(max(0, 1 / FRAMES_PER_S - (time.monotonic() - started)))
        model.wait()  # longer still, if a goal for heat or battery life needs it
