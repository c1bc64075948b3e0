"""Real processes of the command line that skip its imports, which are most of a tiny command's time."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path
from tempfile import mkdtemp

import torch

from fsscli.cli.main import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["fsscli.experiments.ablate", "fsscli.labelling.predict", "open_clip", "torch._dynamo"])


def _run(words, environment, outputs):
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    main(words)


class Forked:
    """As much of ``subprocess.Popen`` as the tests use."""

    def __init__(self, words, environment):
        folder = Path(mkdtemp(prefix="output-", dir=".")).absolute()
        self._outputs = [folder / "out", folder / "err"]
        for path in self._outputs:
            path.touch()
        self._process = CONTEXT.Process(target=_run, args=(list(map(str, words)), environment, self._outputs))
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self._process.pid, number)

    def communicate(self, timeout):
        self._process.join(timeout)
        self._process.kill()
        return [path.read_text() for path in self._outputs]
