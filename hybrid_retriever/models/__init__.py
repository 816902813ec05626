"""Our own encoder, others' embedders, and how a model is recognised."""
