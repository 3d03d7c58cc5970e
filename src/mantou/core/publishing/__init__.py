"""The one way in: admission, flow control, deduplication and scheduling."""
