"""Running a worktree child's tool calls on another machine.

The worktree at home stays the truth, and the machine works on a copy of it. What a call changes there is written to
the worktree before the call's result is saved, so the machine can be lost at any moment, with its disk.
"""
