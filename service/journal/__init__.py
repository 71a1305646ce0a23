"""Durable state: a journal of events, and an image of the cluster from which to replay it."""
