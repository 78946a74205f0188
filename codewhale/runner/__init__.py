"""The one loop, with its hooks, retries, compaction and memory."""
