"""Compiled twins of Gymnasium's classic control tasks, with the same constants, state layout and seeding."""
