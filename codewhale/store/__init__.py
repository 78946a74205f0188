"""The SQLite journal of a session, and who owns it."""
