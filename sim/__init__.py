"""Replaying jobs and faults against the real engine and planner, on a virtual clock."""

from rackfit.sim.comparisons import Difference, compare
from rackfit.sim.outcome import Outcome
from rackfit.sim.policies import JobInfo, Policy, RackInfo
from rackfit.sim.scenario import Scenario
from rackfit.sim.simulation import simulate
from rackfit.sim.sweeps import sweep

__all__ = ["Difference", "JobInfo", "Outcome", "Policy", "RackInfo", "Scenario", "compare", "simulate", "sweep"]
