"""What each command does, in calls of the library."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import smc
from smc.cli import choosing
from smc.cli.catalogue import CATALOGUE, MEANINGS, Setting
from smc.cli.estimating import Request
from smc.cli.jobs import Job, seed_of
from smc.cli.messages import say
from smc.cli.options import Shared
from smc.cli.output import Output
from smc.comparison.last_row import LOOKING_AHEAD
from smc.distributions import Distribution
from smc.errors import check_choice, collected_warnings
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.particle.options import LIKELIHOOD_METHODS, METHODS, Options
from smc.results.checks import Checks
from smc.results.estimate import Estimate
from smc.results.parameters import ModelPosterior
from smc.results.tracks import Tracks
from smc.ssm.model import StateSpaceModel

_MOST_REPORTED = 6  # tracks


@contextlib.contextmanager
def started(shared: Shared, *inputs: Path | None, scene_names: Sequence[str] = ()) -> Iterator[tuple[Job, Output]]:
    """Set up a job and its output. Anything that the user's code prints goes to standard error, not the table."""
    own_file = choosing.file_of(shared.model)
    output = Output(shared.out, shared.report, [shared.file, own_file, *inputs])
    with contextlib.redirect_stdout(sys.stderr):
        yield Job(shared, own_file, scene_names), output


def with_degrees(job: Job, table: pd.DataFrame, means: pd.DataFrame, place: int = 0) -> pd.DataFrame:
    """Put the latitudes and longitudes of some means into a table, if the data had such."""
    if job.plane is not None and {"x", "y"} <= set(means):
        degrees = job.plane.to_degrees(means[["x", "y"]])
        table.insert(place, "lon", degrees.lon.to_numpy())
        table.insert(place, "lat", degrees.lat.to_numpy())
    return table


def states_table(job: Job, result: Estimate | Tracks) -> pd.DataFrame:
    table = with_degrees(job, result.to_frame(), result.mean, place=1 if isinstance(result, Tracks) else 0)
    return table.rename_axis(table.index.name or "row")


def report_sections(job: Job, model: StateSpaceModel, first: dict[str, Any]) -> dict[str, Any]:
    """Return the sections of a report: the `first` ones, then checks of the model and any fit."""
    sections = dict(first)
    if len(data := job.long_enough(job.data)):
        sections["The model's predictions"] = _checked(job, model, data)
    if job.fit is not None:
        sections["The parameters"] = job.fit
    return sections


def _is_exact(result: Estimate | Tracks) -> bool:
    return all(one.method.startswith("Kalman") for one in (result.values() if isinstance(result, Tracks) else [result]))


def _checked(job: Job, model: StateSpaceModel, data: pd.DataFrame) -> Checks:
    checks = smc.check(model, data, by=job.by, rng=job.seed)
    if checks.problems:
        say(checks.reason)
    return checks


def estimate(shared: Shared, routine: str, method: str, n_particles: int | None, tolerance: float | None) -> None:
    request = Request(routine, method, n_particles, tolerance)
    with started(shared) as (job, output):
        model, result = request.run(job)
        if output.page is not None:
            output.report(report_sections(job, model, {"The states": result}), shared.file.name)
        elif _is_exact(result) and len(data := job.long_enough(job.data)):  # Any other check may take long.
            with collected_warnings(quiet=True):
                _checked(job, model, data)
        output.table(states_table(job, result))


def headed(heading: str, results: dict[Hashable, Any]) -> dict[str, Any]:
    """Return a report's sections for the results of the first few tracks."""
    if len(results) > _MOST_REPORTED:
        say(f"The report shows the first {_MOST_REPORTED} of {len(results):,}.")
    return {heading if name is None else f"{heading}: {name}": results[name] for name in list(results)[:_MOST_REPORTED]}


def fit(shared: Shared, method: str, filter: str | None) -> None:
    check_choice("method", method, ["auto", "kalman", "mcem", "if2", "mcmc"])
    if filter is not None:
        check_choice("filter", filter, LIKELIHOOD_METHODS)
        if method != "mcmc":
            raise ValueError("--filter chooses the particle filter of --method mcmc. Give that too, or leave it out.")
    with started(shared) as (job, output):
        if not job.guesses:
            raise ValueError("There is no parameter left to estimate. Leave one out of --set.")
        result: Any = _posterior(job, filter) if method == "mcmc" else job.maximise(job.data, method)
        job.print_parameters(result.draws.mean().to_dict() if method == "mcmc" else result.arguments)
        say(result._headline())
        if method == "mcmc" or result.log_likelihood_se:
            say(f"To repeat this run, give --seed {job.seed}.")
        output.report({"The parameters": result}, shared.file.name)
        bounds = ["low", "high"]  # Beside a standard error, the bounds of the search would pass for an interval.
        table = result.summary().drop(columns=bounds, errors="ignore")
        table = table if method == "mcmc" else table.join(result.confidence_intervals())
        output.table(table.rename_axis("parameter"))


def _prior(job: Job) -> dict[str, Any]:
    """Return the user's prior; or for a ready-made model, one that is vague around the first guesses."""
    if job.setting is None:
        if job.prior is None:
            raise ValueError('The model\'s file must define a prior, such as prior = {"sigma": smc.HalfNormal(10)}.')
        if held := [name for name in job.guesses if name not in job.prior and name not in job.fixed]:
            say(f"The prior leaves out {', '.join(held)}, so the posterior holds each at its default.")
        return {name: distribution for name, distribution in job.prior.items() if name not in job.fixed}
    prior = {name: _vague_prior(name, guess) for name, guess in job.guesses.items()}
    say(f"Prior: {prior}")
    return prior


def _vague_prior(name: str, guess: float) -> Distribution:
    if name == "rho":
        return smc.Uniform(-1, 1)
    if name == "mu":
        return smc.Normal(guess, 5)
    return smc.HalfNormal(10 * guess)


def _posterior(job: Job, filter: str | None) -> ModelPosterior:
    prior = _prior(job)
    if filter is None:
        with contextlib.suppress(NotLinearGaussianError):
            return smc.kalman_mcmc(job.build(), prior, job.long_enough(job.data), by=job.by, rng=job.seed)
    return smc.pmmh(job.build(proper=True), prior, job.data, method=filter or "bootstrap", by=job.by, rng=job.seed)


def compare(shared: Shared, methods: str, n_particles: int) -> None:
    for method in choosing.split(methods):
        check_choice("method", method, [*METHODS, *LOOKING_AHEAD])
    Options(n_particles)
    with started(shared) as (job, output):
        parameters, chosen = job.parameters(), choosing.split(methods)
        counts = [math.ceil(n_particles / divisor) for divisor in (100, 10, 1)]
        studies = {
            name: smc.compare_filters(
                job.build(True, track)(**parameters), track, method=chosen, n_particles=counts, rng=job.seed
            )
            for name, track in job.tracks.items()
        }
        findings = headed("Filters", studies)
        prior: dict[str, Any] = {} if job.prior is None else _prior(job)
        if prior and all(study.comparison.reference == "Kalman" for study in studies.values()):
            data = max(job.tracks.values(), key=len)
            heading = "Parameters" if job.by is None else "Parameters, from the longest track"
            findings[heading] = smc.compare_samplers(job.build(), prior, data, rng=job.seed)
        _print_verdicts({f"Filters: {name}": study for name, study in studies.items() if name is not None} | findings)
        say(f"To repeat this run, give --seed {job.seed}.")
        if output.page is not None:
            output.report(report_sections(job, job.build(proper=True)(**parameters), findings), shared.file.name)
        output.table(job.joined({name: study.table for name, study in studies.items()}))


def _print_verdicts(findings: dict[str, Any]) -> None:
    for heading, finding in findings.items():
        say(f"{heading}: {finding.verdict}. {finding.reason}")


def simulate(
    model: str, n_rows: int, columns: str | None, settings: list[str] | None, seed: int | None, out: Path | None
) -> None:
    own_file = choosing.file_of(model)
    seed = seed_of(seed)
    output = Output(out, None, [own_file])
    names = choosing.split(columns)
    with contextlib.redirect_stdout(sys.stderr):
        if own_file is None:
            entry = CATALOGUE[model]
            names = names or (["y"] if entry.most_columns == 1 else ["x", "y"])
            if len(names) > entry.most_columns:
                raise ValueError(f"{model} has {entry.most_columns} column at most, not {names}.")
            build: Any = functools.partial(entry.build, Setting(names, None, [0.0] * len(names)))
            known = numeric = required = list(entry.guess(Setting([], None, [])))
        else:
            build, known, guesses, required, _ = choosing.load(model, own_file)
            numeric = list(guesses)
        values = choosing.values_of(settings, "--set", known, numeric)
        if absent := [name for name in required if name not in values]:
            raise ValueError(f"With no data to estimate them from, {absent} need values, as in --set {absent[0]}=1.")
        states, readings = build(**values).simulate(n_rows, rng=seed)
    if names and len(names) != readings.shape[1]:
        raise ValueError(f"The model observes {list(readings)}, so --columns must name as many; got {names}.")
    say(f"To repeat this run, give --seed {seed}.")
    readings = readings.set_axis(names, axis=1) if names else readings
    output.table(pd.concat([readings, states.add_prefix("true_")], axis=1).rename_axis("time"))


def list_models() -> None:
    for name, entry in CATALOGUE.items():
        print(f"{name}: {entry.summary}")
        for parameter in entry.guess(Setting([], None, [])):
            print(f"    {parameter:<12} {MEANINGS[parameter].format(moved=entry.moved)}")


def demo(page: Path, seed: int | None) -> None:
    output = Output(None, page, [])
    nile = smc.datasets.load("nile")
    build = functools.partial(CATALOGUE["local-level"].build, Setting.of([nile], ["volume"], None))
    prior = {"sigma": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
    findings = {
        "Filters": smc.compare_filters(build(sigma=38.3, noise=122.9), nile, rng=seed),
        "Parameters": smc.compare_samplers(build, prior, nile, rng=seed),
    }
    _print_verdicts(findings)
    output.report(findings, "The level of the Nile")
