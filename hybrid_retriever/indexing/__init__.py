"""Which model belongs to an index, and how documents get their vectors."""
