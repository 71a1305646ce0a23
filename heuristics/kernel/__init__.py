"""Compiled loops that search the tables of a cluster: for room, for victims, and for jobs to wake."""
