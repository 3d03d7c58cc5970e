"""OpenWire's commands and messages as bytes, for the broker and the client alike."""
