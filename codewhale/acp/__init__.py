"""The Agent Client Protocol front end, for editors."""
