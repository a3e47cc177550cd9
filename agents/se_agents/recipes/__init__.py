"""The rows of the table that need no environment. Each is a choice of (f, D, α, β) for `se.Fit`."""
