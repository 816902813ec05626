"""Finds files, reads them as chunks of text, and keeps an index in step with them."""
