"""Small models for `se.fit`."""
