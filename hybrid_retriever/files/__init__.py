"""Turns files into chunks, and keeps an index in step with them.

`walking` finds the files, `loading` reads their bytes, a module of `readers` parses them into
`blocks`, `chunking` packs the blocks into chunks, and `sync` adds and drops chunks in the index.
"""
