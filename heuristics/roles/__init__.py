"""Jobs with roles: placing them, choosing their victims, growing and repairing them. search.py is the heart."""
