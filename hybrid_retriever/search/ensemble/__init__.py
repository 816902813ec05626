"""Fuses the answers of any retrievers, ours or not. The frameworks only supply the children."""
