"""Time one block of DINOv2-B on our kernels and on other runtimes: python scripts/measure_runtimes.py

It needs `pip install onnx onnxruntime openvino`, and a C++ compiler. The weights are random.
"""

import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import onnxruntime
import openvino
import timm
import torch
from onnxruntime import quantization

from fsscli.devices import keep_freed_memory
from fsscli.models.encoders import dino, transformer

TOKENS, WIDTH, ROUNDS = 905, 768, 7


class OneInput(torch.nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, x):
        return self.block(x)


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, sample):
        self.samples = iter([sample])

    def get_next(self):
        return next(self.samples, None)


def on_onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next one timed
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {"x": x.numpy()})


def on_openvino(path):
    model = openvino.Core().compile_model(path, "CPU")
    return lambda: model(x.numpy())


keep_freed_memory()
torch.set_grad_enabled(False)
network, x = timm.create_model("vit_base_patch14_reg4_dinov2", depth=1).eval(), torch.randn(1, TOKENS, WIDTH)
stock = OneInput(network.blocks[0])
(ours,) = transformer.blocks(dino.prepare(network, torch.device("cpu"), torch.int8), 1)
compiled = torch.compile(stock)
with TemporaryDirectory() as folder:
    floats, dynamic, static = (str(Path(folder, f"{name}.onnx")) for name in ("floats", "dynamic", "static"))
    torch.onnx.export(stock, (x,), floats, input_names=["x"], dynamo=False)
    quantization.quantize_dynamic(floats, dynamic, per_channel=True, reduce_range=True)
    quantization.quantize_static(
        floats,
        static,
        OneSample({"x": x.numpy()}),
        op_types_to_quantize=["MatMul"],
        activation_type=quantization.QuantType.QUInt8,
    )
    jobs = {
        "ours, int8": lambda: ours(x.clone()),
        "timm, float32": lambda: stock(x),
        "torch.compile, float32": lambda: compiled(x),
        "ONNX Runtime, float32": on_onnx_runtime(floats),
        "ONNX Runtime, dynamic int8": on_onnx_runtime(dynamic),
        "OpenVINO, float32": on_openvino(floats),
        "OpenVINO, static int8": on_openvino(static),
    }
seconds = defaultdict(list)
for _ in range(1 + ROUNDS):
    for name, job in jobs.items():
        started = time.perf_counter()
        job()
        seconds[name].append(time.perf_counter() - started)
for name, times in seconds.items():
    print(f"{name:30}{1000 * median(times[1:]):6.0f} ms")
