"""Times the Kalman filter and smoother beside statsmodels, on small and large models. It fails if either is slower."""

import sys

import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother
from timing import in_turn, table

import smc

SIZES = [(4, 2, 10_000), (14, 4, 10_000), (50, 10, 10_000), (200, 20, 100)]  # states, columns and rows


def dense_problem(n_states, n_columns, n_rows, missing_share):
    """Return a random stable model with no zero in any matrix, for each library; and its data."""
    rng = np.random.default_rng(0)

    def covariance(size):
        factor = rng.normal(size=(size, 2 * size))
        return factor @ factor.T / (2 * size)

    F, H = rng.normal(size=(n_states, n_states)), rng.normal(size=(n_columns, n_states))
    F *= 0.95 / np.abs(np.linalg.eigvals(F)).max()
    Q, R = covariance(n_states), covariance(n_columns)
    readings = np.where(rng.random((n_rows, n_columns)) < missing_share, np.nan, rng.normal(size=(n_rows, n_columns)))
    data = pd.DataFrame(readings).add_prefix("y")

    ours = smc.StateSpaceModel(
        {"z": smc.Normal(np.zeros(n_states), 1.0)},
        smc.LinearGaussianTransition(F, Q),
        smc.LinearGaussianObservation(H, R, columns=list(data)),
    )
    theirs = KalmanSmoother(n_columns, n_states, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV)
    theirs.bind(readings)
    theirs["transition"], theirs["selection"], theirs["state_cov"] = F, np.eye(n_states), Q
    theirs["design"], theirs["obs_cov"] = H, R
    theirs.initialize_known(np.zeros(n_states), np.eye(n_states))
    return ours, theirs, data


def last_mean_and_first_std(estimate):
    return np.append(estimate.mean.iloc[-1], estimate.std.iloc[0])


def the_same_of_statsmodels(means, covariances):
    return np.append(means[:, -1], np.sqrt(covariances[:, :, 0].diagonal()))


def race(model, peer, data):
    """Yield the name of each routine, the two libraries' times, and whether they agree."""

    def their_filter(_):
        result = peer.filter()
        return the_same_of_statsmodels(result.filtered_state, result.filtered_state_cov)

    def their_smoother(_):
        result = peer.smooth()
        return the_same_of_statsmodels(result.smoothed_state, result.smoothed_state_cov)

    for name, ours, theirs in (
        ("Filter", smc.kalman_filter, their_filter),
        ("Smoother", smc.kalman_smoother, their_smoother),
    ):
        seconds, answers = in_turn([lambda _, ours=ours: last_mean_and_first_std(ours(model, data)), theirs], 2)
        yield name, *seconds, np.allclose(*answers, atol=1e-7)


def main():
    rows, failures = [], []
    for n_states, n_columns, n_rows in SIZES:
        for missing_share in 0.0, 0.1:  # with missing cells, neither library's covariance reaches a steady state
            for name, ours, theirs, agree in race(*dense_problem(n_states, n_columns, n_rows, missing_share)):
                work = f"{name}, {n_states} states, {n_rows:,} rows, {missing_share:.0%} missing"
                rows.append([work, f"{ours * 1e3:,.1f}", f"{theirs * 1e3:,.1f}", f"{theirs / ours:.1f}"])
                if ours > theirs or not agree:
                    failures.append(work)
    table(["Work", "smc (ms)", "statsmodels (ms)", "Ratio"], rows)
    sys.exit("\n".join(f"Too slow, or off: {work}" for work in failures) or None)


if __name__ == "__main__":
    main()
