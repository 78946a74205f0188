"""Modes, rules, approvals and the sandbox."""
