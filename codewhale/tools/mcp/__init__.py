"""MCP servers, and their tools, prompts and resources.

The SDK is slow to import. Only `connection`, `http`, `listing`, `oauth` and `login` need it, and they load on first use.
"""
