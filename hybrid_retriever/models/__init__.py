"""Our own encoder, others' embedders, and how a model is recognised."""

import os

# onnxruntime reads this when it is imported. Otherwise it sends telemetry, with a device id.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
