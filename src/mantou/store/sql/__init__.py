"""The tables, and the statements that every store shares."""
