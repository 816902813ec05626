"""The way of a query, for an index, a list of documents and an ensemble."""
