"""How documents get into a store: `writer` is the way of a write, and `model` the embedder."""
