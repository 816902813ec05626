"""The same index on a Chroma server and an OpenSearch cluster."""
