"""What the stores ask of the machine: a data folder, its lock, and a thread for blocking calls."""
