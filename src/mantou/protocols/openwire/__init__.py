"""OpenWire, the protocol of ActiveMQ's JMS client."""
