"""Reservations in a running engine: making them, keeping their shapes whole, and clearing their nodes in time."""
