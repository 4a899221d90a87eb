"""Reads sentence pairs from files and named datasets, and writes a command's output."""
