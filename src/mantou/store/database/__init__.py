"""What the stores on a database server share: URL, lease, fence and reconnecting."""
