"""The envelope of adaptive rejection sampling: tangents (Gilks and Wild, 1992) or chords (Gilks, 1992)."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from smc.errors import ModelError

Function = Callable[[np.ndarray], np.ndarray]
_MAX_POINTS = 200
_ROUNDING = 1e-11  # the rounding error of a log-density, relative to its size


def check_domain(domain: tuple[float, float]) -> tuple[float, float]:
    if np.shape(domain) != (2,) or not domain[0] < domain[1]:
        raise ValueError(f"domain must be (low, high) with low < high; either may be infinite. Got {domain!r}.")
    return float(domain[0]), float(domain[1])


class Hull:
    """Piecewise linear bounds on a concave log-density, which tighten wherever it has to be evaluated.

    From each known point, the density stays under one line to its left and one to its right: its tangent, or the
    chords to its neighbours, extended. The search for starting points begins at `guess`, with steps of `scale`.
    As in Gilks and Wild, x is an abscissa and h is the log-density there.
    """

    def __init__(
        self,
        log_density: Function,
        domain: tuple[float, float],
        derivative: Function | None = None,
        guess: float | None = None,
        scale: float = 1.0,
    ) -> None:
        self._log_density = log_density
        self._derivative = derivative
        self.low, self.high = check_domain(domain)
        self.n_proposed = self.n_accepted = 0
        self._known: dict[float, tuple[float, float]] = {}  # from x to the log-density and its slope
        self._bracket(self._find_support(guess), scale)
        self._build()

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return `n` exact, independent draws. The bounds are fixed within a batch; batches grow as they tighten."""
        batches = []
        n_wanted = n
        batch_size = 1
        while n_wanted > 0:
            x, upper = self._propose(min(batch_size, n_wanted), rng)
            level = upper - rng.standard_exponential(len(x))
            accepted = level <= self._squeeze(x)
            undecided = np.flatnonzero(~accepted)
            if len(undecided):
                h = self._evaluate(x[undecided])
                accepted[undecided] = level[undecided] <= h
                if n_wanted > accepted.sum() or np.any(h > upper[undecided]):
                    self._tighten(x[undecided], h, upper[undecided])
            batches.append(x[accepted])
            self.n_proposed += len(x)
            self.n_accepted += len(batches[-1])
            n_wanted -= len(batches[-1])
            batch_size = min(1 + 2 * self.n_accepted, 65_536)
            if self.n_proposed > 5000 + 100 * self.n_accepted:
                raise ModelError("The envelope does not tighten. The target may be narrower than floats can resolve.")
        return np.concatenate(batches)

    def log_mass(self) -> tuple[float, float]:
        """Return a lower and an upper bound on the logarithm of the density's integral."""
        with np.errstate(all="ignore"):
            under = _log_masses(self._h[:-1], np.diff(self._h), np.diff(self._x))
        return float(special.logsumexp(under)), float(special.logsumexp(self._log_masses))

    def _squeeze(self, x: np.ndarray) -> np.ndarray:
        """Return the lower bound on the log-density: the chords between the known points."""
        return np.interp(x, self._x, self._h, left=-np.inf, right=-np.inf)

    def _evaluate(self, x: np.ndarray) -> np.ndarray:
        inside = (x > self.low) & (x < self.high)
        h = np.full(len(x), -np.inf)
        if inside.any():
            h[inside] = self._log_density(x[inside])
        return h

    def _add_points(self, x: np.ndarray, h: np.ndarray | None = None) -> None:
        """Record the points of positive density, and shrink the domain to exclude the others."""
        h = self._evaluate(x) if h is None else h
        in_support = h > -np.inf
        inside = x[in_support]
        slopes = self._derivative(inside) if self._derivative and len(inside) else np.zeros(len(inside))
        self._known.update(zip(inside.tolist(), zip(h[in_support].tolist(), slopes.tolist(), strict=True), strict=True))
        if not self._known:
            return
        for point in x[~in_support].tolist():
            if min(self._known) < point < max(self._known):
                raise _not_concave(point)
            if point < min(self._known):
                self.low = max(self.low, point)
            else:
                self.high = min(self.high, point)

    def _find_support(self, guess: float | None) -> float:
        """Return a point of positive density, trying `guess` first."""
        low, high = self.low, self.high
        if guess is None or not low < guess < high:
            margin = max([1.0, *(abs(end) * 1e-6 for end in (low, high) if math.isfinite(end))])
            guess = (low + high) / 2 if high - low < math.inf else min(max(0.0, low + margin), high - margin)
        self._add_points(np.array([guess]))
        if not self._known:
            distances = 2.0 ** (np.arange(-240, 241) / 4)
            tries = np.concatenate([guess + distances, guess - distances, low + distances, high - distances])
            if high - low < math.inf:
                tries = np.append(tries, np.linspace(low, high, 1001))
            h = self._evaluate(tries)
            if h.max() == -np.inf:
                raise ModelError(
                    "log_target is -inf wherever it was tried. Pass the interval that it lives on as domain=."
                )
            self._add_points(tries[[h.argmax()]], h[[h.argmax()]])
        return next(iter(self._known))

    def _bracket(self, centre: float, scale: float) -> None:
        """Add a point on each side of `centre`. On an unbounded side, step outwards until the density falls."""
        for direction in (-1.0, 1.0):
            x = centre
            step = max(scale, abs(centre) * 1e-12)
            while True:
                edge = self.high if direction > 0 else self.low
                new = x + direction * min(step, abs(edge - x) / 2)
                if abs(new) > 1e150:
                    raise ModelError(f"log_target does not fall towards {edge}, so it is no density. Check domain=.")
                if new in (x, edge):
                    break
                self._add_points(np.array([new]))
                if new in self._known:
                    falls = self._known[new][0] < self._known[x][0] - _ROUNDING * abs(self._known[x][0])
                    if (falls or math.isfinite(edge)) and (direction < 0 or len(self._known) > 2):
                        break
                    x = new
                    step *= 2
        if len(self._known) < 3:
            raise ModelError("log_target is finite at too few points to be a density.")

    def _tighten(self, x: np.ndarray, h: np.ndarray, upper: np.ndarray) -> None:
        """Add the points at which the envelope is loosest, and any that violate the bounds, and rebuild it."""
        slack = 1e-6 + _ROUNDING * np.abs(upper)
        violated = (h > upper + slack) | (h < self._squeeze(x) - slack)
        # Past the limit on points, one is still added while most proposals are rejected.
        n_new = max(_MAX_POINTS - len(self._known), int(self.n_accepted < self.n_proposed / 2))
        worst = np.argsort(h - upper)[:n_new]
        chosen = np.union1d(worst, np.flatnonzero(violated))
        if not len(chosen):
            return
        self._add_points(x[chosen], h[chosen])
        # A very loose piece puts all its mass at one end, where new points teach little: halve it too.
        loose = x[upper - h > 5]
        if loose.size:
            place = np.searchsorted(self._x, loose[0])
            ends = np.array([self.low, *self._x, self.high])[max(place - 1, 0) : place + 3]
            self._add_points(np.array([middle for middle in (ends[1:] + ends[:-1]) / 2 if math.isfinite(middle)]))
        self._build()

    def _build(self) -> None:
        """Compute the envelope's pieces from the known points, and check that they are consistent with concavity."""
        x = self._x = np.array(sorted(self._known))
        h, tangents = np.array([self._known[point] for point in x.tolist()]).T
        self._h = h
        gaps = np.diff(x)
        with np.errstate(all="ignore"):
            chords = np.diff(h) / gaps
            error = _ROUNDING * (1 + np.abs(h[1:]) + np.abs(h[:-1])) / gaps
            if self._derivative:
                left = right = tangents
                violated = np.maximum(chords - right[:-1], left[1:] - chords) > error + 1e-9 * np.abs(chords)
            else:
                left, right = np.append(chords, -np.inf), np.append(np.inf, chords)
                violated = np.append(False, np.diff(chords) > error[1:] + error[:-1])
            if violated.any():
                raise _not_concave(x[violated.argmax()], " (or the derivative is wrong)" if self._derivative else "")
            # The lines from two neighbouring points cross at this share of the gap between them.
            share = np.where(left[1:] == -np.inf, 1.0, (chords - left[1:]) / (right[:-1] - left[1:]))
            share = np.fmin(np.fmax(share, 0.0), 1.0)
            # A piece starts at a known point, and has a signed length and a slope.
            self._starts, self._heights = np.tile(x, 2), np.tile(h, 2)
            self._lengths = np.concatenate([[self.low - x[0]], (share - 1) * gaps, share * gaps, [self.high - x[-1]]])
            self._slopes = np.where(self._lengths == 0, 0.0, np.append(left, right))
            rises = self._slopes * self._lengths
            masses = _log_masses(self._heights, rises, np.abs(self._lengths))
            self._log_masses = np.where(rises == -np.inf, self._heights - np.log(np.abs(self._slopes)), masses)
        if not np.all(self._log_masses < np.inf):
            raise _not_concave(x[0] if not self._log_masses[0] < np.inf else x[-1])
        self._cumulative_masses = np.cumsum(np.exp(self._log_masses - self._log_masses.max()))

    def _propose(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `n` draws from the envelope, and its log-height at each."""
        piece = np.searchsorted(self._cumulative_masses, rng.random(n) * self._cumulative_masses[-1], side="right")
        slope, length = self._slopes[piece], self._lengths[piece]
        u = rng.random(n)
        with np.errstate(all="ignore"):
            rise = slope * length
            from_top = np.log1p(u * np.expm1(-np.abs(rise))) / slope
            offset = np.where(rise == 0, u * length, np.where(rise > 0, length, 0.0) + from_top)
        return self._starts[piece] + offset, self._heights[piece] + slope * offset


def _log_masses(heights: np.ndarray, rises: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the log-integral of exp(line), for lines that start at `heights` and go up by `rises` over `lengths`."""
    return heights + np.maximum(rises, 0) + np.log(lengths * special.exprel(-np.abs(rises)))


def _not_concave(where: float, aside: str = "") -> ModelError:
    return ModelError(
        f"log_target is not concave near {where:.6g}{aside}, so adaptive rejection does not apply. "
        "Use slice sampling, or rejection with a proposal of your own."
    )
