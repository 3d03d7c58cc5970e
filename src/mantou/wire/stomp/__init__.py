"""STOMP's frames and messages as bytes, in ActiveMQ's dialect."""
