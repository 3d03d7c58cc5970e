"""A client as every protocol sees it: its sends, consumers and transactions."""
