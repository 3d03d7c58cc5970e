"""What MQTT keeps between connections: sessions, their filters and exchanges, and wills."""
