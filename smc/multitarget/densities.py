"""The distributions of the tracks' states, and what a method must do with them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smc.gaussian.batch import Gaussians
from smc.multitarget.association import Pairs
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Scene
from smc.results.mixture import mixture_moments
from smc.ssm.schedule import Schedule

_POOL = 256


class Densities(NamedTuple):
    """A mixture for each track. Its components are the modes' Gaussians, or else particles, whose factors are empty.

    The shapes are (tracks, components), then with (states,), and then with (columns, states). Weights sum to one.
    """

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray

    def take(self, tracks: np.ndarray) -> Densities:
        return Densities(self.weights.take(tracks, 0), self.means.take(tracks, 0), self.factors.take(tracks, 0))

    def followed_by(self, others: Densities) -> Densities:
        return Densities(*map(np.concatenate, zip(self, others, strict=True)))

    def gaussians(self, is_angle: np.ndarray) -> Gaussians:
        """Return the Gaussian with each track's moments."""
        if self.weights.shape[1] == 1 and self.factors.shape[2]:
            return Gaussians(self.means[:, 0], self.factors[:, 0].swapaxes(1, 2))
        (n, _, d), (mean, _, means) = self.means.shape, mixture_moments(*self, is_angle)
        columns = np.concatenate([self.factors, (means - mean[:, None])[:, :, None]], axis=2)
        columns *= np.sqrt(self.weights)[:, :, None, None]
        stacked = np.concatenate([columns.reshape(n, math.prod(columns.shape[1:3]), d), np.zeros((n, d, d))], axis=1)
        return Gaussians(mean, np.swapaxes(np.linalg.qr(stacked, "r"), 1, 2))


class Gates(NamedTuple):
    """Each track's box of likely readings, and the probability that its target is in the sensor's region."""

    centres: np.ndarray
    reaches: np.ndarray
    inside: np.ndarray


class Births(NamedTuple):
    """For each detection, its log-density if it comes from a new target, and the mean of that target's states.

    `densities` takes the places of some detections, and returns those targets.
    """

    log_densities: np.ndarray
    means: np.ndarray
    densities: Callable[[np.ndarray], Densities]


class Method(ABC):
    """How the tracks' states are held, moved and weighed.

    A worker is what `make_worker` has made for a scan's rows. `rows` says which of those belongs to each detection.

    Attributes
    ----------
    n_components : int
    dtypes : dict
    pool : array of shape (draws, states)
        Some fixed draws of a new target.
    """

    n_components: int
    dtypes: dict[str, np.dtype]
    needs_generator = False

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.layout = scene.model.layout
        self.is_angle = self.layout.angular()
        self._draws: dict[int, np.ndarray] = {}
        self.pool = self.draws(_POOL)

    def draws(self, count: int) -> np.ndarray:
        """Return some draws of a new target, which are the same at each call."""
        if count not in self._draws:
            self._draws[count] = self.layout.join(self.scene.model.start(count, np.random.default_rng(0)))
        return self._draws[count]

    @property
    @abstractmethod
    def name(self) -> str:
        """The words by which a result names it."""

    @abstractmethod
    def empty(self) -> Densities:
        """Return those of no tracks."""

    @abstractmethod
    def make_worker(self, schedule: Schedule) -> Any: ...

    @abstractmethod
    def move(self, worker: Any, densities: Densities, rng: Any) -> Densities:
        """Return the densities after a worker's moves. Any columns after the states are carried along unchanged."""

    @abstractmethod
    def points(self, densities: Densities) -> np.ndarray:
        """Return equally weighted states for each component, with shape (tracks, components, any, states)."""

    @abstractmethod
    def start(self, rng: Any) -> Densities:
        """Return the one density of a new target."""

    @abstractmethod
    def moved_pool(self, worker: Any) -> np.ndarray:
        """Return where a worker's moves might take each draw of the pool."""

    @abstractmethod
    def readings_at(self, worker: Any, points: np.ndarray) -> np.ndarray:
        """Return the mean that a worker's sensor would read at each of some states."""

    @abstractmethod
    def gates(self, worker: Any, densities: Densities, scan: Scan, rows: np.ndarray, rng: Any) -> Gates: ...

    @abstractmethod
    def weigh(
        self, worker: Any, densities: Densities, pairs: Pairs, scan: Scan, rows: np.ndarray, are_wide: bool = False
    ) -> tuple[np.ndarray, Any]:
        """Return each pair's log-density under each component, and whatever `combine` will need.

        Densities that `are_wide` may be too wide for one linearisation.
        """

    @abstractmethod
    def combine(
        self,
        worker: Any,
        densities: Densities,
        missed: np.ndarray,
        pairs: Pairs,
        taken: np.ndarray,
        weighed: Any,
        rng: Any,
    ) -> tuple[Densities, np.ndarray | None]:
        """Return each track's mixture over its hypotheses, and for particles its effective sample size.

        `missed` weighs the components as they are, and `taken` those of each pair. A track's weights sum to one.
        """

    @abstractmethod
    def births(self, worker: Any, scan: Scan, rows: np.ndarray, rng: Any) -> Births: ...

    def doubt(self, ess: np.ndarray, intensities: np.ndarray) -> str | None:
        """Return words for a failure of particles, given their effective sizes, and first detections' intensities."""
        return None
