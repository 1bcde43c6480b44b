"""The exact filter and smoother of a hidden Markov model."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from smc.each_series import per_track
from smc.engine.preparation import ENGINES
from smc.errors import ZeroLikelihoodError, check_choice, check_count
from smc.hmm import recursions
from smc.hmm.chain import FiniteChain
from smc.memory import require_memory
from smc.results.finite import FiniteEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.typing import Data, Seed


@per_track
@recorded
def hmm_filter(
    model: StateSpaceModel, data: Data, *, engine: str = "auto", by: Hashable = None, n_jobs: int = 1
) -> FiniteEstimate:
    """Return the exact probabilities of finite states at each row given the readings so far, and the log-likelihood.

    Parameters
    ----------
    model : StateSpaceModel
        Each state is `Bernoulli`, `Categorical` or otherwise finite, or is a plain function of the earlier states. The
        probabilities may depend on those and on `step`. The sensors may be of any kind.
    data : DataFrame, Series, array, or a list of frames
    engine : {"auto", "compiled", "numpy"}
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    FiniteEstimate

    Raises
    ------
    ModelError
        If some state is not finite, naming it; or if the states have over 1,024 joint values.
    ZeroLikelihoodError
        If no state can explain some row.

    References
    ----------
    Rabiner (1989), A tutorial on hidden Markov models and selected applications in speech recognition.

    Examples
    --------
    >>> class Weather(smc.Transition):
    ...     def distribution(self, x, step):
    ...         return {"rain": smc.Bernoulli(np.where(x.rain, 0.7, 0.3))}
    >>> class Umbrella(smc.Observation):
    ...     columns = ["umbrella"]
    ...
    ...     def distribution(self, x, step):
    ...         return {"umbrella": smc.Bernoulli(np.where(x.rain, 0.9, 0.2))}
    >>> model = smc.StateSpaceModel({"rain": smc.Bernoulli(0.5)}, Weather(), Umbrella())
    >>> smc.hmm_filter(model, [1, 1]).probabilities("rain")[1].round(3).tolist()
    [0.818, 0.883]
    """
    run = _filtered(model, data, engine)
    return run.estimate("Hidden Markov filter", run.filtered)


@per_track
@recorded
def hmm_smoother(
    model: StateSpaceModel,
    data: Data,
    *,
    n_paths: int | None = None,
    engine: str = "auto",
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> FiniteEstimate:
    """Return the exact probabilities at each row given all the readings, and the `most_likely_path`. See `hmm_filter`.

    With `n_paths`, the result's `paths` holds that many independent draws of the whole path, made with `rng`.
    """
    n_paths = None if n_paths is None else check_count("n_paths", n_paths)
    run = _filtered(model, data, engine)
    best = np.empty(len(run.filtered), np.int64)
    recursions.viterbi(run.moves, run.log_densities, run.log_filtered, best)
    paths = None
    if n_paths is not None:
        drawn = run.draw_paths(n_paths, np.random.default_rng(rng))
        paths = {label: column.to_numpy()[drawn.T] for label, column in run.states().items()}
    return run.estimate("Hidden Markov smoother", run.smoothed(), _paths=paths, _best=best)


class ForwardPass:
    """The forward recursion on a chain, at its timeline's parameters.

    Attributes
    ----------
    log_likelihoods : array of shape (rows,)
        They are -inf from the `failed_row` on, if there is one.
    filtered, log_filtered : array of shape (rows, states)
    """

    def __init__(self, chain: FiniteChain) -> None:
        schedule = chain.schedule
        self.chain = chain
        self.moves = chain.moves()
        self.log_densities = chain.log_densities()
        self.filtered = np.empty(self.log_densities.shape[::-1])
        self.log_likelihoods = np.empty(len(self.filtered))
        self._scaled_densities: np.ndarray | None = None
        row = -1 if self._filter_without_logs() else self._filter_in_logs()
        self.failed_row = None if row < 0 else row
        self.log_likelihoods[schedule.unweighed] = 0.0
        if schedule.model.degrees:
            self.log_likelihoods += schedule.timeline.log_unit_jacobians()
        if row >= 0:
            self.log_likelihoods[row:] = -math.inf

    def _filter_without_logs(self) -> bool:
        """Return whether every probability was large enough for that."""
        if np.any((self.moves.probabilities > 0) & (self.moves.probabilities < recursions.LEAST_SCALED)):
            return False
        tops = self.log_densities.max(axis=0)
        with np.errstate(invalid="ignore"):
            densities = np.exp(self.log_densities - tops)
        if not recursions.scaled_forward.unchecked(self.moves, densities, self.filtered, self.log_likelihoods):
            return False
        self.log_likelihoods = np.log(self.log_likelihoods) + tops
        self._scaled_densities = densities
        return True

    def _filter_in_logs(self) -> int:
        """Return the first row that no state can explain, or -1."""
        self.log_filtered = np.zeros_like(self.filtered)
        row = recursions.forward.unchecked(self.moves, self.log_densities, self.log_filtered, self.log_likelihoods)
        self.filtered = np.exp(self.log_filtered)
        return row

    @functools.cached_property
    def log_filtered(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.filtered)

    def smoothed(self) -> np.ndarray:
        """Return the probabilities given all the readings, with shape (rows, states)."""
        smoothed = np.empty_like(self.filtered)
        if self._scaled_densities is None:
            recursions.backward(self.moves, self.log_densities, self.log_filtered, smoothed)
        else:
            recursions.scaled_backward(self.moves, self._scaled_densities, self.filtered, smoothed)
        return smoothed

    def states(self) -> Any:
        """Return a frame with a row for each joint state."""
        return self.chain.schedule.layout.frame(self.chain.states.T, self.chain.dtypes)

    def draw_paths(self, n_paths: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the places of the states along some paths, with shape (rows, paths)."""
        shape = len(self.log_filtered), n_paths
        require_memory(8 * math.prod(shape) * (2 + self.chain.states.shape[1]), f"{n_paths:,} paths", "Ask for fewer.")
        paths = np.empty(shape, np.int64)
        recursions.sample_backward(self.moves, self.log_filtered, rng.random(shape), paths)
        return paths

    def estimate(self, method: str, probabilities: np.ndarray, **fields: Any) -> FiniteEstimate:
        schedule = self.chain.schedule
        fields = {"_paths": None, **schedule.placement(), "_log_likelihoods": self.log_likelihoods} | fields
        return FiniteEstimate._of(method, self.states(), probabilities, schedule.layout.angle_labels(), **fields)


def _filtered(model: StateSpaceModel, data: Data, engine: str) -> ForwardPass:
    check_choice("engine", engine, ENGINES)
    schedule = Schedule.on_data(specify(model), data, "filter")
    run = ForwardPass(FiniteChain(schedule, engine))
    if (row := run.failed_row) is not None:
        raise ZeroLikelihoodError(
            f"No state that the chain can be in explains {schedule.timeline.label(row)}, which reads "
            f"{schedule.timeline.readings_in(row)}. Check that row, and any probability that is exactly zero."
        )
    schedule.review_time()
    return run
