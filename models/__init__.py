"""Flows to scores: features, frames, local graphs, the network and its checkpoints."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its makers as it loads
