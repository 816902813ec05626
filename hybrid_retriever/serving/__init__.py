"""The MCP server, and the file watcher that keeps it or an index folder current.

`tools` answers a client from a `backend`: `stored` for an index folder, or `live` for files that
have no index. `live` learns of edits from `watching`, and puts each file's chunks into `keywords`
at once and into the `embedding` queue for later.
"""
