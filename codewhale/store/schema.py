"""The journal's schema. A released migration is never edited: add another, and a fixture for it."""

MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        "CREATE TABLE setups (digest TEXT PRIMARY KEY, body TEXT NOT NULL)",
        # An agent's history is that of `base_id` up to the row `base_seq`, then its own rows.
        """CREATE TABLE agents (
            id TEXT NOT NULL UNIQUE, resumed_from TEXT UNIQUE, base_id TEXT, base_seq INTEGER,
            brief TEXT NOT NULL, state TEXT NOT NULL)""",
        """CREATE TABLE journal (
            seq INTEGER PRIMARY KEY, agent_id TEXT NOT NULL, at_ms INTEGER NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX journal_by_agent ON journal (agent_id)",
        """CREATE TABLE inbox (
            id INTEGER PRIMARY KEY AUTOINCREMENT, lineage TEXT NOT NULL, about TEXT,
            wakes INTEGER NOT NULL, resumes INTEGER NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX inbox_by_lineage ON inbox (lineage)",
        "CREATE INDEX inbox_by_subject ON inbox (about)",
        # What a call of the `agent` tool answered, so that running it again has no second effect.
        "CREATE TABLE effects (key TEXT PRIMARY KEY, answer TEXT NOT NULL) WITHOUT ROWID",
        # A change to a file, as the bytes that were swapped at an offset.
        """CREATE TABLE changes (
            seq INTEGER PRIMARY KEY, lineage TEXT NOT NULL, turn INTEGER NOT NULL, path BLOB NOT NULL,
            before TEXT, after TEXT, start INTEGER NOT NULL, removed BLOB NOT NULL, added BLOB NOT NULL,
            undone INTEGER)""",
    ],
    [
        # From here on both versions of a changed file are in the project's store of contents, and `made_by` is set.
        "ALTER TABLE changes ADD COLUMN made_by TEXT",
        "ALTER TABLE changes ADD COLUMN before_mode INTEGER",
        "ALTER TABLE changes ADD COLUMN after_mode INTEGER",
        "ALTER TABLE changes ADD COLUMN merged TEXT",
        "ALTER TABLE changes ADD COLUMN at_seq INTEGER",
        # An older change is placed at the row of its prompt, so that a rewind to before that prompt covers it.
        """CREATE TABLE prompts AS SELECT seq, at_ms FROM journal
            WHERE CASE WHEN json_valid(body) THEN json_extract(body, '$.source') = 'user' END""",
        """UPDATE changes SET at_seq = coalesce(
            (SELECT min(seq) FROM prompts WHERE at_ms >= turn - 1), (SELECT max(seq) FROM journal))""",
        "DROP TABLE prompts",
        # A change set that has been begun and not finished.
        "CREATE TABLE change_sets (id TEXT NOT NULL, swaps TEXT NOT NULL)",
        # A call that may write, between the snapshot before it and the one after.
        """CREATE TABLE open_calls (
            id TEXT NOT NULL, lineage TEXT NOT NULL, turn INTEGER NOT NULL, checkout BLOB NOT NULL,
            before TEXT NOT NULL, at_seq INTEGER NOT NULL)""",
    ],
]
