"""Work that no client waits for: expiry, schedules, dead letters and clean-up."""
