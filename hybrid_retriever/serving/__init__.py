"""The MCP server, and the file watcher that keeps it or an index folder current.

`server` declares the tools, and `tools` answers them from a `backend`: `stored` for an index
folder, or `live` for files that have no index.
"""
