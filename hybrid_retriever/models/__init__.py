"""Embedding models: the ones that we run on onnxruntime, and adapters for everyone else's.

`embedders.Model` is the interface that an index uses. `encoder` runs a model of the `catalogue`,
from files that `building` makes. `identity` checks that an index and a model belong together.
"""

import os

# onnxruntime reads this when it is imported. Otherwise it sends telemetry, with a device id.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
