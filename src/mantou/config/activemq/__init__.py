"""Read ActiveMQ's own configuration files. Nothing in them is passed over in silence."""
