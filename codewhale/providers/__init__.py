"""Models over HTTP: one module per wire."""
