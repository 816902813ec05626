"""The MCP server, and the watcher that keeps it or an index folder current."""
