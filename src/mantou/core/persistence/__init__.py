"""The store's contract, group commit, logs, readers and acknowledgement state."""
