"""The policy `auto`: a spare or a standby is held only where it is expected to save more than it costs.

A *spare* is a node kept in a rack, for a hot swap. A *standby* is a whole slot, for a slice that must move. A *need* is
all the slices of one size that must stay in one domain, and so can share standbys. In the order of the reasoning:

- faults_seen.py: how often nodes fail, and for how long.
- gangs.py: the slices that are worth protecting.
- rack_spares.py: the chance that a fault makes a slice move, with so many spares in its rack.
- shortage.py: how long slices that must move then wait, with so many standbys.
- survey.py: those put together, as each need's expected loss.
- model.py: the spares and standbys whose cost and loss add up to least. plan.py turns them into reserves.
- reasons.py: the same figures in words, for `status`.
"""
