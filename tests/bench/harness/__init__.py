"""Runs the setups side by side, and reports."""
