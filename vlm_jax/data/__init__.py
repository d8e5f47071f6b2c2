"""Decoding of videos and text files, caches and input pipelines."""
