"""Experience functions: scores f that say how good a configuration is."""
