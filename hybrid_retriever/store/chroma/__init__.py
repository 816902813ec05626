"""Everything that talks to Chroma: its client, requests, rows and files."""
