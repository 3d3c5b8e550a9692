"""The packages that MCP servers launch with `npx`, `uvx` and the like."""
