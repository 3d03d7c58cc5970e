"""Compile the modules that every message passes through, for a wheel or for a checkout."""
