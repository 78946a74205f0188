"""The one door for every front end: commands in, events out."""
