"""Chooses a particle method by pilot runs, and then raises its count of particles until it meets the tolerance.

The Monte Carlo error falls as the square root of the count. So each attempt tells what count its method needs, and what
work that would be. The method with the least work to go is always tried next. A further method is made ready only if
that is less work than going on without it.

A run that has missed a peak altogether has small error bars, and to try until one passes is to favour such runs. So a
cheap run that passes must be confirmed by a far larger one. Once a confirmation has failed, so must any run.
"""

from __future__ import annotations

import dataclasses
import math

from smc.automatic.candidates import ACCEPTED, AIM, N_RUNS, Attempt, Candidate, FilterCandidate, Task, distance
from smc.automatic.missed_peaks import PeakSearch
from smc.errors import ConvergenceWarning, ModelError, ZeroLikelihoodError, warn
from smc.particle.options import LIKELIHOOD_METHODS
from smc.results.choice import Choice, Trial
from smc.results.estimate import ParticleEstimate

_LARGEST_PILOT = 16_000  # Apart from confirmations, the method is settled by runs of no more particles than this.
_CONFIRMATION = 60_000_000  # the work of a confirming run
_CONTRADICTION = 1.25  # Two runs that are so many tolerances apart cannot both have the errors that they report.
_PILOT_EQUIVALENT = 4000  # Another method's first attempt is about as much work as this many bootstrap particles.
_POWER = 1.75  # The count goes as the square of the error, but a small run's error bars are widened for its risks.
_SHARE_FOR_RIVALS = 0.2
_LONGEST_LEAP = 16
_SEARCHERS = ("bootstrap", "rao_blackwell")
_GROWTH = 4  # of the count, after an attempt that has lost the posterior
# Making a method ready is about this much work, and so much more for each state and each unit of the bootstrap filter's
# work on one particle in one call.
_PREPARATION, _PREPARATION_PER_UNIT = 15_000_000, 200_000


class Entrant:
    """A candidate, and its latest attempt.

    Attributes
    ----------
    discrepancy : float
        How far the latest attempt lies from the one that it should have confirmed, if their errors cannot explain that.
    is_suspect : bool
        Whether error bars have been seen to mislead on this model.
    """

    def __init__(self, candidate: Candidate, max_particles: int) -> None:
        self.candidate = candidate
        self.most = candidate.most_particles(max_particles)
        self.latest: Attempt
        self.discrepancy = 0.0
        self.is_suspect = False
        self._is_confirmed = False

    @property
    def error(self) -> float:
        return math.inf if self.latest.is_lost else max(self.latest.error, self.discrepancy)

    @property
    def has_passed(self) -> bool:
        """Whether its own error is within the tolerance: with a margin, unless there can be no more particles."""
        return self._passes(self.latest)

    @property
    def has_met_tolerance(self) -> bool:
        """Whether it has passed, and there is nothing left to confirm."""
        if not self.has_passed or self.discrepancy:
            return False
        return self._is_confirmed or self._confirming_count() < 2 * self.latest.n_particles

    def _passes(self, attempt: Attempt) -> bool:
        is_last = attempt.n_particles >= self.most
        limit = self.candidate.task.tolerance if is_last else self.candidate.error_within(ACCEPTED)
        return attempt.estimate is not None and not attempt.is_lost and attempt.error <= limit

    def _confirming_count(self) -> int:
        n_particles = self.latest.n_particles
        count = n_particles * max(_CONFIRMATION / self.candidate.work(n_particles), _GROWTH * self.is_suspect)
        return min(_rounded_up(count), self.most)

    def attempt(self, n_particles: int, is_first: bool = False) -> Attempt:
        """Try some particles. If they are to confirm the latest attempt and do so, that one stands."""
        attempt = self.candidate.attempt(n_particles, is_last=n_particles >= self.most)
        earlier = None if is_first or not self.has_passed else self.latest
        if earlier is not None and self._passes(attempt):
            assert earlier.estimate is not None and attempt.estimate is not None
            apart = distance(earlier.estimate, attempt.estimate)
            if apart <= self.candidate.task.tolerance:
                self._is_confirmed, self.discrepancy = True, 0.0
                return attempt
            self.discrepancy = apart if apart > _CONTRADICTION * self.candidate.task.tolerance else 0.0
        else:
            self.discrepancy = 0.0
        self.is_suspect |= earlier is not None and (self.discrepancy > 0 or not self._passes(attempt))
        self.latest = attempt
        return attempt

    @property
    def is_exhausted(self) -> bool:
        return self.latest.n_particles >= self.most

    def count_for_tolerance(self) -> float:
        """Return the count that should meet the tolerance, by the latest attempt."""
        latest = self.latest
        if self.has_passed:
            return self._confirming_count()
        if latest.is_lost:
            return latest.n_particles * _GROWTH
        return latest.n_particles * max((latest.error / self.candidate.error_within(AIM)) ** _POWER, 1.3)

    def next_count(self) -> int:
        """Return the count to try next. A small run is a poor guide to a far larger one, so a third goes between."""
        if self.has_passed:
            return self._confirming_count()
        count = min(self.count_for_tolerance(), self.most)
        if count > _LONGEST_LEAP * self.latest.n_particles:
            count = max(count / _LONGEST_LEAP * 2, _GROWTH * self.latest.n_particles)
        if 2 * count > self.most:  # If this fell short, the last attempt would be nearly the same work again.
            return self.most
        return _rounded_up(count)

    @property
    def is_past_pilots(self) -> bool:
        """Whether its next attempt is too large for a pilot run. A first confirmation never is."""
        return self.next_count() > _LARGEST_PILOT and (self.is_suspect or not self.has_passed)

    def deserves_another_pilot(self, leading_work: float) -> bool:
        """Whether it has lost the posterior so far, and a further pilot run is little work beside the leader's."""
        if not self.latest.is_lost or self.is_exhausted or self.is_past_pilots:
            return False
        return self.candidate.work(self.next_count()) < _SHARE_FOR_RIVALS * leading_work

    def prospect(self) -> tuple[bool, float]:
        """Return whether it seems unable to meet the tolerance, and about how much work it has to go.

        A method that has lost the posterior needs an unknown count. It is taken to be the larger, the sooner it did so.
        """
        if self.has_passed and not self.discrepancy:
            return False, 0.0
        count = self.count_for_tolerance()
        if self.latest.is_lost:
            count *= _GROWTH * math.sqrt((1 + self.candidate.n_rows) / (1 + self.latest.n_rows))
        return self.is_exhausted or count * AIM**2 > self.most, self.candidate.work(math.ceil(count))


class Pilots:
    """The trial of the methods of one `kind`, the first of which suits any model. It chooses one when it is made."""

    def __init__(self, task: Task, kind: type[Candidate], max_particles: int) -> None:
        self._task = task
        self._kind = kind
        self._max_particles = max_particles
        self._trials: list[Trial] = []
        self._refusals: list[str] = []
        self._entrants: list[Entrant] = []
        self._waiting = list(kind.methods)
        self._enter()
        self._chosen = self._choose()

    @property
    def method(self) -> str:
        return self._chosen.candidate.method

    def _choose(self) -> Entrant:
        while True:
            leader = min(self._entrants, key=Entrant.prospect)
            if leader.has_met_tolerance:
                return leader
            is_unable, work = leader.prospect()
            if self._waiting and (is_unable or work > self._work_of_entering()):
                self._enter()
            elif leader.is_exhausted or leader.is_past_pilots:
                rivals = [entrant for entrant in self._entrants if entrant.deserves_another_pilot(work)]
                if not rivals:
                    return leader
                self._attempt(rivals[0], rivals[0].next_count())
            else:
                self._attempt(leader, leader.next_count())

    def _work_of_entering(self) -> float:
        first = self._entrants[0].candidate
        n_calls = sum(len(part.steps) for part in first.filter.prepared.schedule.parts)
        each_call = first.filter.backend.call_table.costs[-1] / max(n_calls, 1)
        return _PREPARATION + _PREPARATION_PER_UNIT * first.n_states * each_call + first.work(_PILOT_EQUIVALENT)

    def _enter(self) -> None:
        """Make the next method ready and give it a first attempt, unless it does not apply."""
        method = self._waiting.pop(0)
        count = min(self._kind.methods[method], self._max_particles)
        try:
            entrant = Entrant(self._kind(self._task, method, count), self._max_particles)
            self._attempt(entrant, min(count, entrant.most), is_first=True)
            self._entrants.append(entrant)
        except (ModelError, ZeroLikelihoodError) as error:
            if not self._entrants:
                raise
            self._refusals.append(method)
            self._trials.append(Trial(method, 0, 0, 0, math.nan, f"does not apply: {error}"))

    def _attempt(self, entrant: Entrant, n_particles: int, is_first: bool = False) -> None:
        entrant.is_suspect = any(other.is_suspect for other in self._entrants)
        attempt = entrant.attempt(n_particles, is_first)
        if attempt.is_lost:
            outcome = "lost the posterior"
        elif attempt is not entrant.latest:
            outcome = "confirms the run before"
        elif entrant.discrepancy:
            outcome = "contradicts the run before"
        else:
            outcome = "is within the tolerance" if entrant.has_passed else "needs more particles"
        error = math.inf if attempt.is_lost else attempt.error
        self._trials.append(Trial(entrant.candidate.label, *attempt[:3], error, outcome))

    def finish(self) -> ParticleEstimate:
        """Raise the chosen method's count as far as need be, and return its estimate. Give that run's warnings."""
        self._raise_count()
        if self._kind is FilterCandidate and not self._chosen.latest.is_lost:
            self._look_for_missed_peaks()
        chosen, latest = self._chosen, self._chosen.latest
        assert latest.estimate is not None
        for note in (*chosen.candidate.notes, *latest.notes):
            warn(note, note.category)
        if not chosen.has_met_tolerance:
            warn(self._shortfall(), ConvergenceWarning)
        size = latest.n_particles, latest.n_runs
        choice = Choice(self.method, self._reason(), self._task.tolerance, *size, chosen.error, tuple(self._trials))
        return dataclasses.replace(latest.estimate, choice=choice)

    def _raise_count(self) -> None:
        chosen = self._chosen
        while not (chosen.has_met_tolerance or chosen.is_exhausted):
            self._attempt(chosen, chosen.next_count())

    def _look_for_missed_peaks(self) -> None:
        """Go on with the defensive form of any method that finds a peak which the chosen one has missed.

        After a surprise, two more are tried, unless they were lost before it. The bootstrap filter is the best at
        finding a run of unlikely moves, and the Rao-Blackwellised one at finding a single leap.
        """
        search = PeakSearch(self._chosen.candidate, self._chosen.latest, self._max_particles)
        searchers = [self._chosen]
        if search.first_surprise is not None:
            if self._waiting[:1] == ["rao_blackwell"]:
                self._enter()
            searchers = [
                entrant
                for entrant in self._entrants
                if entrant is self._chosen
                or (entrant.candidate.method in _SEARCHERS and entrant.latest.n_rows >= search.first_surprise - 1)
            ]
        for searcher in searchers:
            assert self._chosen.latest.estimate is not None
            trial, finder = search(searcher.candidate, self._chosen.latest.estimate)
            self._trials += [trial] if trial else []
            if trial and finder:
                self._chosen = Entrant(finder, max(self._max_particles // N_RUNS, 1))
                self._chosen.is_suspect = True
                self._entrants.append(self._chosen)
                self._attempt(self._chosen, min(trial.n_particles, self._chosen.most), is_first=True)
                self._raise_count()

    def _shortfall(self) -> str:
        chosen, latest = self._chosen, self._chosen.latest
        limit = f"max_particles={chosen.most:,}"
        if chosen.candidate.label != self.method:
            limit = f"max_particles={self._max_particles:,}, in {N_RUNS} defensive runs"
        elif chosen.most < self._max_particles:
            limit = f"the {chosen.most:,} particles that fit in memory"
        start = f"The tolerance of {self._task.tolerance:g} was not met with {limit}."
        if latest.is_lost:
            return f"{start} The error cannot be told in some rows, and is {latest.error:.2g} in the others."
        if chosen.discrepancy:
            return (
                f"{start} The last two runs differ by {chosen.discrepancy:.2g}, far more than their own errors allow. "
                "The posterior may have a peak that few particles reach."
            )
        needed = latest.n_particles * (latest.error / self._task.tolerance) ** 2
        return f"{start} The error that was reached is {latest.error:.2g}; it would take about {needed:,.0f} particles."

    def _reason(self) -> str:
        chosen, latest = self._chosen, self._chosen.latest
        size = f"{latest.n_particles:,} particles" + (f" in each of {latest.n_runs} runs" if latest.n_runs > 1 else "")
        error = "an error that cannot be told" if latest.is_lost else f"an error of {chosen.error:.2g}"
        sentences = [
            f"No exact method applies. The {_name(self.method)} filter with {size} has {error}, for a tolerance of "
            f"{self._task.tolerance:g}."
        ]
        if chosen.candidate.label != self.method:
            sentences.append("It ran in its defensive form, since that found a peak which plain runs had missed.")
            return " ".join(sentences)
        others = [entrant for entrant in self._entrants if entrant is not chosen]
        lost = [entrant.candidate.method for entrant in others if entrant.latest.is_lost]
        slower = [entrant.candidate.method for entrant in others if not entrant.latest.is_lost]
        for methods, words in (
            (lost, "Lost the posterior in a pilot run"),
            (slower, "Would take more work"),
            (self._refusals, "Not for this model"),
            (self._waiting, "Not worth a trial"),
        ):
            sentences += [f"{words}: {', '.join(map(_name, methods))}."] if methods else []
        return " ".join(sentences)


def _rounded_up(count: float) -> int:
    """Round a count up to two significant digits."""
    digit = 10 ** max(int(math.log10(max(count, 1))) - 1, 0)
    return math.ceil(count / digit) * digit


def _name(method: str) -> str:
    name = LIKELIHOOD_METHODS[method]
    return name if method == "rao_blackwell" else name.lower()
