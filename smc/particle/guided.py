"""The guided particle filter: the last move before each row's readings is drawn from a proposal that has seen them.

The move adds log(transition density / proposal density) to each log-weight. The sensors then weigh the moved particles,
exactly as they do in the bootstrap filter. Where several moves lie between two readings, `bridge` guides them all.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from smc.engine.feynman_kac import FeynmanKac, Start
from smc.engine.preparation import PreparedModel
from smc.errors import ModelError
from smc.particle.bridge import Bridges, bridges
from smc.particle.gaps import find_gaps
from smc.particle.guidance import Guide, reparameterised
from smc.particle.proposals import bind_proposal, propose
from smc.schedule.steps import Steps
from smc.ssm.bound import Component
from smc.ssm.components import Proposal
from smc.ssm.error_context import ErrorContext
from smc.ssm.gaussians import transported
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States

# The readings are linearised this many times. The start is often vague, and is drawn only once.
_PASSES_OF_A_MOVE = 2
_PASSES_OF_THE_START = 5


def guided(prepared: PreparedModel, proposal: Proposal | Component | None, may_redraw: bool) -> FeynmanKac:
    """Return the Feynman-Kac model of the guided filter, with the user's proposal or a derived one.

    Unless it `may_redraw` the moves of empty rows, it guides only those of a reading's own row.
    """
    moves = GuidedMoves(prepared, proposal, may_redraw)
    if proposal is None:
        for move in (part for part in prepared.schedule.parts if part.role == "move"):
            _require_normal_draws(prepared, move)
    parts = [part for move, guide in moves.last_moves for part in moves.guided_parts(move, guide)]
    bridges = moves.bridges(prepared.schedule.layout)
    parts = [*moves.start_parts, *bridges.parts, *moves.other_parts, *parts]
    schedule = prepared.schedule.revise(parts, bridges.layout, window=bridges.window)
    return FeynmanKac(schedule, moves.start, origins=bridges.origins(schedule) if moves.may_redraw else None)


class GuidedMoves:
    """A model's moves, divided into those that are guided and those that are not.

    Attributes
    ----------
    last_moves : list of pairs
        The moves that end at a row, grouped by which sensors have readings in that row. Each group comes with a guide
        by those sensors.
    other_parts : list of Part
        The resets, the earlier sub-steps and the sensors. Both lists leave out what `bridges` replaces.
    start, start_parts : function or None, and list of Part
        One or the other draws the first particles. The first row guides them, if no move comes before it.
    """

    def __init__(self, prepared: PreparedModel, proposal: Proposal | Component | None, may_redraw: bool) -> None:
        schedule, model = prepared.schedule, prepared.schedule.model
        if proposal is None and not any(sensor.has_distribution for sensor in model.sensors):
            raise ModelError(
                "Guidance is derived from the sensors' distribution methods, and these have only log_likelihood. "
                "Pass a proposal, or use method='bootstrap'."
            )
        self.may_redraw = may_redraw and proposal is None
        self._prepared = prepared
        self._proposal = None if proposal is None else bind_proposal(proposal, model)
        self._sensors = [part for part in schedule.parts if not part.moves and part.component.has_distribution]
        is_plain = proposal is not None or schedule.timeline.pieces  # A gap must not reach back into another series.
        self._gaps = [] if is_plain else find_gaps(schedule, self._sensors, may_redraw)
        if not any(_has_normal_draws(prepared, gap.part) for gap in self._gaps if gap.part.role == "move"):
            self._gaps = []
        redrawn = {gap.part: gap for gap in self._gaps}
        self.other_parts = []
        self.last_moves = []
        for whole in (part for part in schedule.parts if part.role != "start"):
            part = _at_steps(whole, ~redrawn[whole].is_replaced) if whole in redrawn else whole
            is_last = (part.steps.to_come == 0) & (part.role == "move")
            self.other_parts.append(_at_steps(part, ~is_last))
            if is_last.any():
                groups = self._by_sensors(_at_steps(part, is_last).steps)
                self.last_moves += [(dataclasses.replace(part, steps=steps), guide) for steps, guide in groups]
        self.start_parts = [self._guided_start_part(part) for part in schedule.parts if part.role == "start"]
        self.start = None if self.start_parts else self._guided_start()

    def bridges(self, layout: Layout) -> Bridges:
        """Return the parts that guide each gap of several moves, with their columns added to a layout."""
        return bridges(self._gaps, layout, self._by_sensors, _PASSES_OF_A_MOVE)

    def guided_parts(self, move: Part, guide: Guide) -> list[Part]:
        """Return the parts that replace a move. The user's proposal takes the rows that have all of its columns."""
        parts = []
        if self._proposal is not None:
            is_covered = move.steps.timeline.seen(self._proposal.columns)[:, move.steps.rows].all(axis=0)
            if is_covered.any():
                parts.append(self._proposing(_at_steps(move, is_covered), self._proposal))
            move = _at_steps(move, ~is_covered)
        if guide.sensors and len(move.steps):
            move = dataclasses.replace(
                move, operation=functools.partial(_propose_by_guide, guide, _PASSES_OF_A_MOVE), derived=True
            )
        return [*parts, move]

    def _guided_start_part(self, part: Part) -> Part:
        steps, guide = next(self._by_sensors(part.steps))
        if steps.timeline.moves_first or steps.timeline.pieces or not guide.sensors:
            return part
        operation = functools.partial(_propose_by_guide, guide, _PASSES_OF_THE_START)
        return dataclasses.replace(part, steps=steps, operation=operation, derived=True)

    def _guided_start(self) -> Start:
        model, timeline = self._prepared.schedule.model, self._prepared.schedule.timeline
        steps, guide = next(self._by_sensors(Steps.at_rows(timeline, np.arange(len(timeline)) == 0, 0)))
        if timeline.moves_first or not guide.sensors:
            return model.start

        def start(n: int, rng: np.random.Generator) -> dict[str, Any]:
            with ErrorContext("`initial`", lambda: "the start"):
                initial = model.initial_distribution(n).map(transported)
                draws = Reparameterisation(lambda _, generator: initial.draw(generator), States({}, n), rng)
                return guide.propose(draws, Inputs.at(steps, 0, is_repeated=True), rng, _PASSES_OF_THE_START)

        return start

    def _by_sensors(self, steps: Steps) -> Iterator[tuple[Steps, Guide]]:
        """Group some steps by which sensors weigh their rows. Those sensors become the peers of each group."""
        sensors, prepared, rows = self._sensors, self._prepared, steps.called_rows
        present = np.array([np.isin(rows, part.steps.rows) for part in sensors]).reshape(len(sensors), len(steps))
        patterns, groups = np.unique(present, axis=1, return_inverse=True)
        for group, pattern in enumerate(patterns.T):
            chosen = steps.take(np.flatnonzero(groups == group))
            peers = [part for part, weighs in zip(sensors, pattern, strict=True) if weighs]
            peer_steps = tuple(part.steps.take(np.searchsorted(part.steps.rows, chosen.called_rows)) for part in peers)
            guide = Guide(prepared.schedule.layout, prepared.trial.dtypes, tuple(part.component for part in peers))
            yield dataclasses.replace(chosen, peers=peer_steps), guide

    def _proposing(self, move: Part, proposal: Component) -> Part:
        """Return the move by the user's proposal. What that reads decides no clock, so nothing is withheld from it."""
        steps = dataclasses.replace(move.steps, peers=())
        steps = dataclasses.replace(steps, peers=(dataclasses.replace(steps, withheld={}),))
        part = dataclasses.replace(move, operation=propose, steps=steps, proposal=proposal)
        self._prepared.trial.results(part)
        return part


def _propose_by_guide(
    guide: Guide, n_passes: int, transition: Component, x: States, inputs: Inputs, rng: Any
) -> dict[str, Any]:
    return guide.propose(reparameterised(transported, transition, x, inputs, rng), inputs, rng, n_passes)


def _at_steps(part: Part, is_chosen: np.ndarray) -> Part:
    return dataclasses.replace(part, steps=part.steps.take(np.flatnonzero(is_chosen)))


def can_be_guided(prepared: PreparedModel) -> bool:
    """Return whether a model has sensors to derive a proposal from, and noise for that to guide."""
    parts = prepared.schedule.parts
    has_sensors = any(part.component.has_distribution for part in parts if not part.moves)
    return has_sensors and any(_has_normal_draws(prepared, part) for part in parts if part.role == "move")


def _tried_draws(prepared: PreparedModel, move: Part) -> list[Reparameterisation | None]:
    return prepared.trial.results(move, functools.partial(reparameterised, transported))


def _has_normal_draws(prepared: PreparedModel, move: Part) -> bool:
    return any(draws is None or draws.size for draws in _tried_draws(prepared, move))


def _require_normal_draws(prepared: PreparedModel, move: Part) -> None:
    if _has_normal_draws(prepared, move):
        return
    if not move.steps.read or any(draws and draws.has_other_draws for draws in _tried_draws(prepared, move)):
        raise ModelError(
            f"method='guided' derives a proposal for a transition's continuous noise, and {move.component.name} has "
            "none that it can guide. That takes one of smc's continuous distributions, or normal draws from rng with "
            "the particles on their first axis. Pass a proposal, or use method='auxiliary' or 'bootstrap'."
        )
