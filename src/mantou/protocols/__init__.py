"""Each protocol's conversation: what its commands ask of the core, and what is answered."""
