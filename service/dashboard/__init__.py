"""The dashboard. A process of its own mirrors the state and makes the frames, so that viewers don't slow calls."""
