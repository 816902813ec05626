"""Finds files, and reads them as chunks of text."""
