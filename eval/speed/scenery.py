"""Videos to time things on: a field of colours that drifts."""

import av
import numpy as np


def write_scenery(path, seed, frames=100, rate=10, options=None):
    scenery = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8).repeat(40, 0).repeat(40, 1)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, options=options or {})
        stream.width, stream.height = 640, 480
        for shift in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scenery, 4 * shift, axis=1))))
        container.mux(stream.encode())
