"""Checks an export against episodes that an actor played: `replay.py EXPORT COLLECTION RUNTIME`.

It imports only NumPy and the runtime, and knows only what the manifests say.
"""

import json
import sys
from pathlib import Path

import numpy as np


def load(runtime, folder, names):
    if runtime == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(folder / "policy.onnx")
        return lambda inputs: session.run(None, dict(zip(names, inputs)))
    import torch

    module = torch.jit.load(folder / "policy.pt")
    return lambda inputs: [each.numpy() for each in module(*map(torch.from_numpy, inputs))]


def main(export, collection, runtime):
    manifest = json.loads((export / "manifest.json").read_text())
    files = json.loads((collection / "manifest.json").read_text())["arrays"]
    data = {name: np.load(collection / file) for name, file in files.items()}
    step = load(runtime, export, [port["name"] for port in manifest["inputs"]])
    actions = [name for name in data if name.startswith("action") and name != "action_mask"]
    assert actions and np.ptp(data["value"]) > 2e-3

    ends, memory = data["trajectory_end_idx"], manifest["state"]
    starts = np.append(0, ends[:-1] + 1)
    for chosen in (slice(1), slice(None)):
        rows, last = starts[chosen], ends[chosen]
        if memory:
            state = np.full((len(rows), *memory["shape"]), memory["initial_value"], np.float32)
        while len(rows):
            ports = manifest["inputs"]
            inputs = [
                state if port["name"] == "state" else data[port["name"]][rows] for port in ports
            ]
            outputs = step(inputs)
            for port, array in zip(ports + manifest["outputs"], inputs + outputs):
                assert (array.dtype, array.shape) == (port["dtype"], (len(rows), *port["shape"]))
            outputs = {port["name"]: array for port, array in zip(manifest["outputs"], outputs)}
            for name in actions:
                np.testing.assert_allclose(outputs[name], data[name][rows], rtol=1e-5, atol=1e-4)
            np.testing.assert_allclose(outputs["value"], data["value"][rows], rtol=0, atol=1e-4)
            goes_on = rows < last
            state = outputs["next_state"][goes_on] if memory else None
            rows, last = rows[goes_on] + 1, last[goes_on]


main(*map(Path, sys.argv[1:3]), sys.argv[3])
