"""Workers, Ctrl-C, checkpoints and export. Run this file as a script to write the fixtures of a new format."""

import contextlib
import itertools
import pickle
import shutil
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest

import smc
from smc.inference.likelihood import Likelihood
from smc.inference.metropolis import SurrogateMetropolis
from smc.inference.paths import PathSampler
from smc.io import checkpoints
from tests.inference.problems import NILE, PRIOR, level, unconverged

pytestmark = pytest.mark.filterwarnings(unconverged)
CHAINS = {"n_draws": 60, "n_warmup": 50, "n_chains": 2, "n_paths": 6}
RUNS = {
    "kalman_mcmc": CHAINS,
    "pmmh": CHAINS,
    "particle_gibbs": CHAINS | {"n_particles": 5},
    "smc2": {"n_draws": 60, "n_chains": 2},
}
FIXTURES = Path(__file__).parent / "checkpoints"
each_sampler = pytest.mark.parametrize("name", RUNS)


def run(name, build=level, prior=PRIOR, data=NILE[:12], **options):
    return getattr(smc, name)(build, prior, data, **RUNS[name] | {"rng": 0} | options)


def same(first, second):
    frames = (
        [one.draws, one.statistics, one.history if one.states is None else one.states.paths] for one in (first, second)
    )
    return all(a.equals(b) for a, b in zip(*frames, strict=True))


def interrupted(name, share, **options):
    """A run with Ctrl-C after some share of the filters' calls that follow the pilot run."""
    owner, method = (PathSampler, "__call__") if name == "particle_gibbs" else (Likelihood, "_increments")
    original, counter, stop = getattr(owner, method), itertools.count(), None

    def counted(*arguments):
        if next(counter) == stop:
            raise KeyboardInterrupt
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, counted)
        whole = run(name, **({} if name == "smc2" else {"n_paths": CHAINS["n_paths"]}))
        total = next(counter)
        counter, stop = itertools.count(), total - int((1 - share) * (total if name == "smc2" else 220))
        patch.setattr("smc.mcmc.runner.time.perf_counter", itertools.count().__next__)  # rounds of one step
        return whole, run(name, **options)


@pytest.mark.thorough
@each_sampler
def test_workers_change_nothing(name):
    serial = run(name)
    assert same(serial, run(name, n_jobs=2)) and not same(serial, run(name, rng=1))
    with joblib.parallel_config(backend="threading"):
        assert same(serial, run(name, n_jobs=2))
    assert same(serial, pickle.loads(pickle.dumps(serial)))


def test_workers_change_no_fit():
    options = {"method": "if2", "n_iterations": 20, "n_particles": 200, "rng": 0}
    fits = [smc.maximum_likelihood(level, {"drift": 40, "noise": 99}, NILE[:20], n_jobs=n, **options) for n in (1, 2)]
    assert fits[0].starts.equals(fits[1].starts) and fits[0].starts.drift.nunique() == 4


@each_sampler
def test_ctrl_c_keeps_the_draws_and_a_checkpoint_resumes_exactly(name, tmp_path):
    path = tmp_path / "run.npz"
    with pytest.warns(UserWarning, match="Interrupted"):
        whole, part = interrupted(name, 0.8, checkpoint=path)
    assert part.interrupted and not whole.interrupted
    if name == "smc2":
        assert 0 < len(part.history) < 12 and part.history.equals(whole.history[: len(part.history)])
    else:
        assert 0 < len(part.draws) < 120 and part.draws.equals(whole.draws.loc[part.draws.index])
    assert same(run(name, checkpoint=path), whole)
    assert same(run(name, checkpoint=path), whole)  # a finished run is only read


@pytest.mark.parametrize("name", ["pmmh", "particle_gibbs"])
def test_resuming_within_warm_up(name, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        interrupted(name, 0.3, checkpoint=tmp_path / "run.npz")
    assert same(run(name, checkpoint=tmp_path / "run.npz"), run(name))


@pytest.mark.parametrize("n_steps", [150, 310])
def test_a_twisted_chain_resumes_with_the_proposal_that_it_had_fitted(n_steps, tmp_path):
    options = {"method": "twisted", "n_warmup": 300, "n_chains": 1}
    whole = run("pmmh", **options)
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        step = SurrogateMetropolis.step

        def interrupt(chain, rng):
            if chain.n_steps == n_steps:
                raise KeyboardInterrupt
            step(chain, rng)

        patch.setattr(SurrogateMetropolis, "step", interrupt)
        patch.setattr("smc.mcmc.runner.time.perf_counter", itertools.count().__next__)  # rounds of one step
        with warnings.catch_warnings(action="ignore"):
            run("pmmh", checkpoint=tmp_path / "run.npz", **options)
    assert (tmp_path / "run.npz").exists() and whole.n_particles == 16
    assert same(run("pmmh", checkpoint=tmp_path / "run.npz", **options), whole)


def test_a_finished_run_can_be_lengthened(tmp_path):
    run("pmmh", n_draws=20, checkpoint=tmp_path / "run.npz")
    assert same(run("pmmh", checkpoint=tmp_path / "run.npz"), run("pmmh"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prior": PRIOR | {"noise": smc.HalfNormal(301)}}, "was 2.*and is now 2"),
        ({"build": lambda drift, noise: level(drift, 2 * noise)}, "sigma was"),
        ({"data": NILE[1:13]}, "data"),
        ({"n_warmup": 51}, "n_warmup was 50, and is now 51"),
        ({"rng": 1}, "rng was 0.0, and is now 1.0"),
        ({"name": "kalman_mcmc"}, "holds a PMMH run, not a Kalman MCMC run"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(changes, message, tmp_path):
    run("pmmh", checkpoint=(path := tmp_path / "run.npz"))
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        run(**{"name": "pmmh", "checkpoint": path} | changes)
    assert path.read_bytes() == before
    path.write_bytes(before[:-99])
    with pytest.raises(ValueError, match="damaged"):
        run("pmmh", checkpoint=path)


FIXED = {"drift": smc.Uniform(16, 80), "noise": smc.Uniform(64, 192)}  # whose medians every machine gets exactly


@each_sampler
def test_each_released_format_goes_on(name, tmp_path):
    for fixture in sorted(FIXTURES.glob(f"{name}-*.npz")) or pytest.fail("There is no fixture."):
        path = shutil.copy(fixture, tmp_path)
        with np.load(path) as stored:
            kept = stored["population 0/history" if name == "smc2" else "draws/table"]
        posterior = run(name, prior=FIXED, checkpoint=path)
        if name == "smc2":
            assert posterior.statistics.log_evidence[0] == kept[-1, -1]
        else:
            assert len(posterior.draws) == 120 and np.array_equal(posterior.draws.loc[1][:30], kept[1, :30, :2])


def test_arviz_reads_the_export():
    with warnings.catch_warnings(action="ignore"):
        import arviz
    prior = {"scales": smc.HalfNormal([100, 300]), "unused": smc.Normal(0, 1)}
    posterior = run("pmmh", lambda scales, unused: level(*scales), prior)
    tree = posterior.to_datatree()
    assert tree["posterior"]["scales"].shape == (2, 60, 2) and "total_log_likelihood" in tree["sample_stats"]
    read = arviz.from_datatree(tree) if hasattr(arviz, "from_datatree") else tree
    assert arviz.ess(read)["scales"][1] == pytest.approx(posterior.summary().ess_bulk["scales[1]"])


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    for name in RUNS:
        shorter = {} if name == "smc2" else {"n_draws": 30, "n_paths": 3}
        run(name, prior=FIXED, checkpoint=FIXTURES / f"{name}-{smc.io.checkpoints.FORMAT}.npz", **shorter)


def test_a_save_that_fails_does_not_end_the_run(tmp_path, monkeypatch):
    write, calls = checkpoints.write, itertools.count()

    def full_at_first(*arguments):
        if next(calls) < 3:
            raise OSError("No space left on device")
        write(*arguments)

    monkeypatch.setattr(checkpoints, "write", full_at_first)
    monkeypatch.setattr("smc.mcmc.saving._SECONDS_BETWEEN_SAVES", 0.0)
    monkeypatch.setattr("smc.mcmc.runner.time.perf_counter", itertools.count().__next__)  # rounds of one step
    with pytest.warns(UserWarning) as caught:
        saved = run("kalman_mcmc", checkpoint=tmp_path / "chains.npz")
    assert sum("chains.npz could not be saved (No space" in str(warning.message) for warning in caught) == 1
    assert same(saved, run("kalman_mcmc")) and same(saved, run("kalman_mcmc", checkpoint=tmp_path / "chains.npz"))


@pytest.mark.parametrize(("name", "key"), [("particle_gibbs", "chain 0/chain.path"), ("smc2", "population 1/crowd.z")])
def test_a_stored_array_of_another_shape_is_refused(name, key, tmp_path):
    run(name, checkpoint=tmp_path / "run.npz")
    arrays = dict(np.load(tmp_path / "run.npz"))
    np.savez(tmp_path / "run.npz", **arrays | {key: arrays[key][:3]})
    with pytest.raises(ValueError, match=r"damaged.*another shape"):
        run(name, checkpoint=tmp_path / "run.npz")
