"""Replaying jobs and faults against the real engine and planner, on a virtual clock."""

from rackfit.sim.simulation import Outcome, Scenario, simulate
from rackfit.sim.sweeps import sweep

__all__ = ["Outcome", "Scenario", "simulate", "sweep"]
