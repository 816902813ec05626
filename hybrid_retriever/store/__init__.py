"""Where documents live: the Chroma record, and the caches and servers that search it."""
