import itertools
import pickle
import warnings

import numpy as np
import pytest

import smc
from smc.mcmc import metropolis

SHORT = {"n_draws": 60, "n_warmup": 40, "rng": 0}
unconverged = pytest.mark.filterwarnings("ignore::smc.ConvergenceWarning")


def bowl(a, b):
    return -0.5 * (a**2 + np.sum(b**2))


START = {"a": 0, "b": np.zeros((2, 2))}


@pytest.mark.thorough
@unconverged
def test_draws_do_not_depend_on_workers_and_their_warnings_come_back():
    def noisy(a, b):
        if a > 1:
            warnings.warn("far out", UserWarning, stacklevel=1)
        return bowl(a, b)

    serial = metropolis(bowl, START, **SHORT)
    with pytest.warns(UserWarning, match="far out"):
        assert metropolis(noisy, START, n_jobs=2, **SHORT).draws.equals(serial.draws)
    assert list(serial.draws) == ["a", "b[0,0]", "b[0,1]", "b[1,0]", "b[1,1]"]
    assert serial.draws.index.names == ["chain", "draw"] and not serial.draws.loc[0].equals(serial.draws.loc[1])
    assert pickle.loads(pickle.dumps(serial)).summary().equals(serial.summary())


@unconverged
def test_thinning_and_one_evaluation_for_each_proposal():
    calls = []
    options = {"n_warmup": 10, "n_chains": 1, "step_size": 1.0, "rng": 0}
    every = metropolis(lambda a: calls.append(a) or -(a**2), {"a": 0}, n_draws=60, **options).draws.a
    assert len(calls) == 1 + 10 + 60
    assert (
        metropolis(lambda a: -(a**2), {"a": 0}, n_draws=20, thin=3, **options).draws.a.tolist() == every.tolist()[2::3]
    )


@unconverged
def test_an_interrupt_keeps_the_draws_so_far():
    def impatient(limit):
        calls = itertools.count()

        def log_target(a, b):
            if next(calls) == limit:
                raise KeyboardInterrupt
            return bowl(a, b)

        return log_target

    options = SHORT | {"n_draws": 3000}
    with pytest.warns(UserWarning, match="Interrupted"):
        partial = metropolis(impatient(8000), START, **options)
    whole = metropolis(bowl, START, **options)
    assert partial.interrupted and 0 < len(partial.draws) < 8000 and not whole.interrupted
    assert partial.draws.equals(whole.draws.loc[partial.draws.index])
    with pytest.raises(KeyboardInterrupt):
        metropolis(impatient(20), START, **options)


@unconverged
def test_the_bar_is_shown_only_on_a_terminal_or_on_request(capsys):
    metropolis(bowl, START, **SHORT)
    assert capsys.readouterr().err == ""
    metropolis(bowl, START, progress=True, **SHORT)
    assert "/100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("log_target", "start", "options", "message"),
    [
        (lambda a: 0.0 if a == 0 else -np.inf, {"a": 0}, {}, "stuck"),
        (lambda a: -((abs(a) - 10) ** 2), [{"a": -10}, {"a": 10}], {"step_size": 1.0}, "R-hat"),
        (lambda a: -(a**2), {"a": 0}, {"n_draws": 50}, "R-hat|effective sample size"),
        (lambda a: -(a**2), {"a": 0}, {"n_draws": 1}, "stuck"),
        (lambda a, b: -((a - b) ** 2), {"a": 0, "b": 0}, {}, "R-hat|stuck"),
    ],
)
def test_bad_chains_warn_once(log_target, start, options, message):
    with pytest.warns(smc.ConvergenceWarning, match=message) as caught:
        posterior = metropolis(log_target, start, rng=0, **options)
    assert len(caught) == 1 and not posterior.converged and "not converged" in repr(posterior)


@pytest.mark.parametrize(
    ("log_target", "start", "message"),
    [
        (lambda s: np.log(s) if s > 0 else -np.inf, {"s": -1}, "-inf at the start, s=-1"),
        (lambda s: np.log(s) - s, {"s": 1}, "nan at s=-"),
        (lambda s: np.inf, {"s": 1}, "inf at s=1"),
        (lambda s: -(s**2), {"s": [1, 2]}, "one number"),
        (lambda sigma: 0.0, {"sigm": 1}, "Did you mean 'sigm'"),
        (lambda a: 0.0, {"a": 1, "b": 2}, r"does not take \['b'\]"),
        (lambda a: 0.0, {"a": np.nan}, "finite"),
        (lambda a: 0.0, [1.0, 2.0], "start must map"),
    ],
)
def test_refusals(log_target, start, message):
    with pytest.raises(smc.ModelError, match=message):
        metropolis(log_target, start, rng=0)


def test_a_misspelt_option():
    with pytest.raises(TypeError, match="Did you mean 'n_draws'"):
        metropolis(bowl, START, ndraws=10)
