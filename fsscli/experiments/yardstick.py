"""The yardstick Y. It runs as a process of its own, so that none of our tuning or memory is part of it."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fsscli.errors import FssError


@contextmanager
def yardstick() -> Iterator[Callable[[], float]]:
    """Yield a function that times one stock encode and returns its seconds."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def measure() -> float:
            assert process.stdin is not None
            assert process.stdout is not None
            print(file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if not answer:
                raise FssError("The yardstick's process stopped. Its own message, if any, is above.")
            return float(answer)

        for _ in range(2):  # the first calls are slower
            measure()
        yield measure


def _serve() -> None:
    import open_clip
    import torch

    config = open_clip.get_model_config("ViT-B-16-quickgelu")
    config["vision_cfg"]["image_size"] = 480
    model, image = open_clip.CLIP(**config).eval(), torch.randn(1, 3, 480, 480)
    for _ in sys.stdin:
        started = time.perf_counter()
        with torch.inference_mode():
            model.encode_image(image)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    _serve()
