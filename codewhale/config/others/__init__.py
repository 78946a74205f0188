"""Reading what users have set up for Claude Code, Codex and opencode. Their files are never written."""
