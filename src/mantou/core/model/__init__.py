"""What every layer speaks of: addresses, messages, errors, settings and time."""
