"""What an operator does to stored messages: purge, move, retry and seek."""
