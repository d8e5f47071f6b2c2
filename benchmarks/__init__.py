"""Timings and long training checks; docs/results.md has their figures."""
