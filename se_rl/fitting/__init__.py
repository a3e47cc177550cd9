"""Learning from data, or from a function, with no environment: `se.fit`."""
