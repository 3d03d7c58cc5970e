"""Flags, environment and activemq.xml, read into one `Settings`."""
