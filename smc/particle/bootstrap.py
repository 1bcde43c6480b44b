"""The bootstrap particle filter (Gordon, Salmond and Smith, 1993).

Each particle is moved by the transition, and weighted by the density of the row's readings. Those are a schedule's own
parts, `operations.move` and `operations.weigh`. Every other particle method replaces some of them.
"""

from __future__ import annotations

from smc.engine.feynman_kac import FeynmanKac
from smc.ssm.schedule import Schedule


def bootstrap(schedule: Schedule) -> FeynmanKac:
    """Return the Feynman-Kac model whose kernels are the transition, and whose potentials are the sensors."""
    return FeynmanKac(schedule, start=None if schedule.has_start_part else schedule.model.start)
