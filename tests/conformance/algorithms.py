"""Every algorithm, as the conformance suite runs it. A new one joins the suite by a line in `ALGORITHMS`."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import smc
from smc.automatic.candidates import FilterCandidate, SmootherCandidate, Task
from smc.automatic.missed_peaks import DefensiveCandidate
from smc.automatic.pilots import Pilots
from tests.conformance.problems import Wider

ENGINES = ("compiled", "numpy")


class Answer(NamedTuple):
    """An algorithm may give only the log-likelihood, or only the moments of the last few rows."""

    log_likelihood: float | None
    mean: pd.DataFrame | None = None
    std: pd.DataFrame | None = None


def _never(problem):
    return None


class Algorithm(NamedTuple):
    """`run` takes a model, its data and options, and returns something like an `Answer`.

    `last_row_seen` maps a row and the count of rows to the last row whose readings the estimate there has seen.
    `refusal` gives, for a problem that the algorithm does not apply to, a pattern that its error must match.
    `takes_slopes` says that it needs derivatives, which the NumPy engine takes by differences.
    """

    run: Callable
    random: bool = False
    last_row_seen: Callable = lambda row, n_rows: row
    engines: tuple = ENGINES
    refusal: Callable = _never
    takes_slopes: bool = False


def smoothed(row, n_rows):
    return n_rows


def two_rows_later(row, n_rows):
    return row + 2


def all_but_two(row, n_rows):
    return n_rows - 3


def frames_and_tables(model, data):
    frames = data if isinstance(data, list) else [data]
    has_table = model.covariates == {"u": "linear"} and list(frames[-1]) == ["u"]
    return (frames[:-1], frames[-1:]) if has_table else (frames, [])


def live(kind, model, data, then=None, **options):
    """Any look-up table, and then the rows of all the frames, one at a time."""
    frames, tables = frames_and_tables(model, data)
    rows = [(time, row) for frame in frames for time, row in zip(frame.index, frame.to_dict("records"), strict=True)]
    running, means, stds = kind(model, **options), [], []
    for table in tables:
        running.update(table)
    for time, row in sorted(rows, key=lambda pair: pair[0]):
        running.update(row, time=time)
        means.append(running.mean)
        stds.append(running.std)
    return then(running) if then else Answer(running.log_likelihood, pd.DataFrame(means), pd.DataFrame(stds))


def live_smoother(model, data):
    return live(smc.KalmanFilter, model, data, lambda running: running.smoothed, lag=1000)


def as_a_track(routine, model, data, **options):
    """The second of two tracks in one long frame. The first has other readings."""
    frames, tables = frames_and_tables(model, data)
    others = [frame.assign(**{name: -frame[name] for name in "abm" if name in frame}) for frame in frames]
    both = [pd.concat([other.assign(track=1), own.assign(track=2)]) for other, own in zip(others, frames, strict=True)]
    return routine(model, both + tables, by="track", **options)[2]


def forecast(routine, model, data, **options):
    """The last two rows, from all those before them."""
    frames, tables = frames_and_tables(model, data)
    places = sorted((time, k, row) for k, frame in enumerate(frames) for row, time in enumerate(frame.index))
    counts = [sum(place[1] == k for place in places[:-2]) for k in range(len(frames))]
    past = [frame[:count] for frame, count in zip(frames, counts, strict=True)]
    future = [frame[count:] for frame, count in zip(frames, counts, strict=True)] + tables
    estimate = routine(model, past + tables, **options)
    states = smc.forecast(model, estimate, future, rng=options.get("rng"), engine=options.get("engine", "auto")).states
    return Answer(None, states.mean, states.std)


def likelihood(model, data, **options):
    return Answer(smc.log_likelihood(model, data, **options))


def reusable(method, model, data, rng=None, **options):
    """The model's one parameter changes nothing, but it has to be traced as a family."""
    return Answer(smc.Likelihood(lambda unused: model, {"unused": 0.0}, data, method, **options)([1.0], rng))


def checked(method, model, data, ess_threshold=None, **options):
    return Answer(smc.check(model, data, method=method, **options)._rows.log_likelihood.sum())


def ensemble(model, data, n_particles, ess_threshold=None, **options):
    return smc.ensemble_kalman_filter(model, data, n_members=n_particles, **options)


def automatic_pilots(kind, model, data, n_particles, rng, ess_threshold=None, engine="auto"):
    """These problems have an exact answer, so the choice among the particle methods is reached from inside."""
    task = Task(model, data, 0.1, np.zeros(0), engine, None, np.random.default_rng(rng))
    with warnings.catch_warnings(action="ignore", category=smc.ConvergenceWarning):
        return Pilots(task, kind, n_particles).finish()


def defensively(model, data, n_particles, rng, ess_threshold=None, engine="auto"):
    task = Task(model, data, 0.1, np.zeros(0), engine, None, np.random.default_rng(rng))
    return DefensiveCandidate(FilterCandidate(task, "bootstrap", n_particles)).run_once(n_particles, task.levels)


def proposed(model, data, **options):
    return smc.particle_filter(model, data, method="guided", proposal=Wider(model.transition), **options)


def _looks_ahead(problem):
    """Some row needs a control that comes with a later row; or with any other row, if it has no rule."""
    features = problem.features
    if features.rule == "linear" and features.several_frames and not features.divisible:
        return "takes a whole step|'u'"  # nothing in a row says whether it is of the first frame
    is_plain = features.rule is None
    return "'u'" if any(giver > row or (is_plain and giver != row) for row, giver in problem.oracle.needs) else None


def _lacks_a_density(problem):
    features, times = problem.features, problem.oracle.move_times
    sub_steps = features.max_dt is not None and max(times[1:] - times[:-1]) > features.max_dt
    return (
        "needs a transition density" if features.simulator or features.singular or features.total or sub_steps else None
    )


def _cannot_take_a_proposal(problem):
    return "only defines sample" if problem.features.simulator else "singular" if problem.features.singular else None


def _runs_out_of_controls(problem):
    """A row before the forecast needs a control that comes with a row of the future."""
    n_past = len(problem.oracle.rows) - 2
    return "'u' is missing" if any(row < n_past <= giver for row, giver in problem.oracle.needs) else None


def _particles(routine, last_row_seen=lambda row, n_rows: row, refusal=_never, **options):
    return Algorithm(functools.partial(routine, **options), True, last_row_seen, ENGINES, refusal)


_live_particles = functools.partial(live, smc.ParticleFilter)
_live_kalman = functools.partial(live, smc.KalmanFilter)
_kalman_forecast = functools.partial(forecast, smc.kalman_filter)
_particle_forecast = functools.partial(forecast, smc.particle_filter)

ALGORITHMS = {
    "Kalman filter": Algorithm(smc.kalman_filter, engines=()),
    "Kalman smoother": Algorithm(smc.kalman_smoother, last_row_seen=smoothed, engines=()),
    "Kalman tracks": Algorithm(functools.partial(as_a_track, smc.kalman_filter), engines=()),
    "Kalman forecast": Algorithm(_kalman_forecast, False, all_but_two, (), _runs_out_of_controls),
    "Kalman check": Algorithm(functools.partial(checked, "kalman"), engines=()),
    "live Kalman": Algorithm(_live_kalman, engines=(), refusal=_looks_ahead),
    "live extended": Algorithm(
        functools.partial(_live_kalman, method="extended"), refusal=_looks_ahead, takes_slopes=True
    ),
    "live unscented": Algorithm(functools.partial(_live_kalman, method="unscented"), refusal=_looks_ahead),
    "live IMM": Algorithm(functools.partial(_live_kalman, method="imm"), refusal=_looks_ahead, takes_slopes=True),
    "live smoother": Algorithm(live_smoother, last_row_seen=smoothed, engines=(), refusal=_looks_ahead),
    "extended filter": Algorithm(smc.extended_kalman_filter, takes_slopes=True),
    "extended smoother": Algorithm(smc.extended_kalman_smoother, last_row_seen=smoothed, takes_slopes=True),
    "unscented filter": Algorithm(smc.unscented_kalman_filter),
    "unscented smoother": Algorithm(smc.unscented_kalman_smoother, last_row_seen=smoothed),
    "Laplace smoother": Algorithm(smc.laplace_smoother, last_row_seen=smoothed, engines=()),
    "Laplace Likelihood": Algorithm(functools.partial(reusable, "laplace"), engines=()),
    # These problems have no finite states. `test_finite_states` gives the same clocks and cells to one that has.
    "hidden Markov filter": Algorithm(smc.hmm_filter, refusal=lambda problem: "'z' has a Normal"),
    # With no finite states there is one mode. `test_modes` gives the same clocks and cells to two.
    "IMM filter": Algorithm(smc.imm_filter, takes_slopes=True),
    "unscented IMM filter": Algorithm(functools.partial(smc.imm_filter, linearization="unscented")),
    "IMM Likelihood": Algorithm(functools.partial(reusable, "imm"), takes_slopes=True),
    "ensemble filter": _particles(ensemble),
    "Kalman Likelihood": Algorithm(functools.partial(reusable, "kalman"), engines=()),
    "unscented Likelihood": Algorithm(functools.partial(reusable, "unscented")),
    "bootstrap Likelihood": _particles(functools.partial(reusable, "bootstrap")),
    "guided Likelihood": _particles(functools.partial(reusable, "guided")),
    "auxiliary Likelihood": _particles(functools.partial(reusable, "auxiliary")),
    "Rao-Blackwell Likelihood": _particles(functools.partial(reusable, "rao_blackwell")),
    "twisted Likelihood": _particles(functools.partial(reusable, "twisted"))._replace(engines=("compiled",)),
    "twisted log-likelihood": _particles(likelihood, method="twisted")._replace(engines=("compiled",)),
    "twisted smoother": _particles(smc.particle_smoother, smoothed, filter="twisted")._replace(engines=("compiled",)),
    "automatic filter": Algorithm(smc.auto_filter),
    "automatic smoother": Algorithm(smc.auto_smoother, last_row_seen=smoothed),
    "defensive filter": _particles(defensively),
    "piloted filter": _particles(functools.partial(automatic_pilots, FilterCandidate)),
    "piloted smoother": _particles(functools.partial(automatic_pilots, SmootherCandidate), smoothed)._replace(
        engines=("compiled",)
    ),
    "bootstrap": _particles(smc.particle_filter),
    "guided": _particles(smc.particle_filter, method="guided"),
    "auxiliary": _particles(smc.particle_filter, method="auxiliary"),
    "Rao-Blackwell": _particles(smc.particle_filter, method="rao_blackwell"),
    "regularised": _particles(smc.particle_filter, regularize=True),
    "proposal": _particles(proposed, refusal=_cannot_take_a_proposal),
    "log-likelihood": _particles(likelihood),
    "particle tracks": _particles(functools.partial(as_a_track, smc.particle_filter)),
    "particle forecast": _particles(_particle_forecast, all_but_two, _runs_out_of_controls),
    "particle check": _particles(functools.partial(checked, "bootstrap")),
    "guided check": _particles(functools.partial(checked, "guided")),
    "live bootstrap": _particles(_live_particles, refusal=_looks_ahead),
    "live guided": _particles(_live_particles, refusal=_looks_ahead, method="guided"),
    "live Rao-Blackwell": _particles(_live_particles, refusal=_looks_ahead, method="rao_blackwell"),
    "Metropolis smoother": _particles(smc.particle_smoother, smoothed),
    "guided smoother": _particles(smc.particle_smoother, smoothed, filter="guided"),
    "Rao-Blackwell smoother": _particles(smc.particle_smoother, smoothed, filter="rao_blackwell"),
    "exact smoother": _particles(smc.particle_smoother, smoothed, _lacks_a_density, method="exact", n_paths=200),
    "genealogy smoother": _particles(smc.particle_smoother, smoothed, method="genealogy"),
    "fixed-lag smoother": _particles(smc.particle_smoother, two_rows_later, method="fixed_lag", lag=2),
}
