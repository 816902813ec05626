"""Where documents live. `base.Store` is the interface, and there are three stores.

- `logged` is an index of our own, in a folder or in memory. Its record is a SQLite log.
- `attached` is a user's own Chroma collection.
- `servers` is a Chroma server with an OpenSearch cluster.
"""
