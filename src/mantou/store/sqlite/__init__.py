"""SQLite, which holds the embedded store and every store's spill."""
