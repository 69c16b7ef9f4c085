"""Starts or joins Ray, and knows its nodes."""
