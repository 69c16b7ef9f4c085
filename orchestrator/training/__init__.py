"""Runs the planned trials on Ray, and writes their records."""
