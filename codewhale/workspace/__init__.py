"""The user's files and processes: editing, undo, git, worktrees and merging, and running commands."""
