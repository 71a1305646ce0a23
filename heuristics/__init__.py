"""Pure functions from a state to a decision. Nothing here is public."""

__all__: list[str] = []
