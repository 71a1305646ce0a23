"""Compiled loops that keep the tables of a cluster up to date, and count room in them."""
