"""One management service, and on top of it the console, the HTTP API and the metrics."""
