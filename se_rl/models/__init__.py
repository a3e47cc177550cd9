"""The model θ: one interface over a compiled and a torch implementation."""
