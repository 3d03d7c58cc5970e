"""The embedded store: a SQLite file, a commit log in front of it, and the checks on both."""
