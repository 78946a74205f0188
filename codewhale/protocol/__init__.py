"""All that passes between a session and a front end, as plain data: requests, replies and events.

A front end holds a `Client`. It folds the client's events into a `SessionView`, and an agent's rows into a
`Transcript`.
"""
