"""The split builders. They live apart from the methods whose papers describe them, so that they need no torch."""
