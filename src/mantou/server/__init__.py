"""Sockets and the life cycle of a broker process."""
