"""Move messages in from ActiveMQ, and between any two of Mantou's stores."""
