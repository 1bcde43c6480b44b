"""The commands. Each reads its options, and hands over to `work`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from smc.cli.messages import plainly
from smc.cli.options import (
    Columns,
    Method,
    ModelName,
    Out,
    Particles,
    Seed,
    Settings,
    Shared,
    SmoothingMethod,
    Tolerance,
    option,
    with_shared,
)

_NILE = "nile.csv --model local-level --time year --columns volume"

app = typer.Typer(
    help="Track, smooth, forecast and fit a time series from a file.",
    epilog=f"Example: smc filter {_NILE}",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _work() -> Any:
    """Import `work` only when a command runs, so that ``--help`` does not wait for Numba and pandas."""
    from smc.cli import work

    return work


@app.command("filter", epilog=f"Example: smc filter {_NILE} --out states.csv")
@with_shared
def filter_(shared: Shared, method: Method = "auto", particles: Particles = None, tolerance: Tolerance = None) -> None:
    """Estimate the states at each row, from the readings up to it."""
    _work().estimate(shared, "filter", method, particles, tolerance)


@app.command(epilog="Example: smc smooth ferry.csv --model constant-velocity --time time --lat lat --lon lon")
@with_shared
def smooth(
    shared: Shared, method: SmoothingMethod = "auto", particles: Particles = None, tolerance: Tolerance = None
) -> None:
    """Estimate the states at each row, from all the readings."""
    _work().estimate(shared, "smoother", method, particles, tolerance)


@app.command(epilog=f"Example: smc forecast {_NILE} --steps 10")
@with_shared
def forecast(
    shared: Shared,
    steps: Annotated[int, typer.Option(help="How many rows ahead, at the usual gap.", min=1, max=100_000)] = 10,
    future: Annotated[Path | None, option("A file of the future times, with any covariates.")] = None,
    method: Method = "auto",
    particles: Particles = None,
    tolerance: Tolerance = None,
) -> None:
    """Predict the states and the readings after the last row."""
    from smc.cli import forecasting

    forecasting.forecast(shared, steps, future, method, particles, tolerance)


@app.command(epilog=f"Example: smc fit {_NILE} --method mcmc")
@with_shared
def fit(
    shared: Shared,
    method: Annotated[str, typer.Option(help="kalman, mcem or if2 for the maximum; mcmc for the posterior.")] = "auto",
    filter: Annotated[str | None, option("For mcmc: a particle method, such as twisted for a smooth model.")] = None,
) -> None:
    """Estimate the parameters.

    For mcmc, a file of your own must define a mapping named prior.
    """
    _work().fit(shared, method, filter)


@app.command(epilog="Example: smc compare nile.csv --model my_model.py:build --time year --report report.html")
@with_shared
def compare(
    shared: Shared,
    method: Annotated[str, typer.Option(help="Particle methods, or laplace, with commas between.")] = "bootstrap",
    particles: Annotated[int, typer.Option(help="The largest count. A tenth and a hundredth are run too.")] = 10_000,
) -> None:
    """Judge particle filters against the Kalman filter.

    If the model's file defines a prior, PMMH is judged too.
    """
    _work().compare(shared, method, particles)


@app.command(epilog="Example: smc track radar.csv --time time --lat lat --lon lon --smooth --report tracks.html")
@functools.partial(with_shared, model="constant-velocity")
def track(
    shared: Shared,
    region: Annotated[list[str] | None, option("By default, that of the data.", metavar="COLUMN=LOW:HIGH")] = None,
    smooth: Annotated[bool, option("Use the whole record for each estimate.", "--smooth")] = False,
    coasting: Annotated[bool, typer.Option(help="Report a target at a scan that missed it.")] = True,
    method: Annotated[str, typer.Option(help="Or kalman, extended, unscented, imm or particle.")] = "auto",
    particles: Annotated[int | None, option("How many each track has, for --method particle.")] = None,
) -> None:
    """Track many targets, from a row for each unlabelled detection.

    The model is constant-velocity by default. --set also takes speed, detection, survival, birth_rate, clutter_rate
    and initial_count.
    """
    from smc.cli import tracking

    tracking.track(shared, region, smooth=smooth, coasting=coasting, method=method, n_particles=particles)


@app.command(epilog="Example: smc simulate --model local-level --set sigma=38 --set noise=123 --rows 100 --seed 0")
def simulate(
    model: ModelName,
    rows: Annotated[int, typer.Option(help="How many, one unit of time apart.", min=1, max=1_000_000)] = 100,
    columns: Columns = None,
    settings: Settings = None,
    seed: Seed = None,
    out: Out = None,
) -> None:
    """Draw readings from a model, with the true states beside them."""
    with plainly():
        _work().simulate(model, rows, columns, settings, seed, out)


@app.command(epilog="Example: smc models")
def models() -> None:
    """List the ready-made models and their parameters."""
    with plainly():
        _work().list_models()


@app.command("compile", epilog="Example: smc compile")
def compile_() -> None:
    """Compile every kernel now, as for a container image.

    The cache is NUMBA_CACHE_DIR if that is set. It may be made read-only afterwards.
    """
    from smc.cli import compiling

    with plainly():
        compiling.compile_all()


@app.command(epilog="Example: smc demo --report nile.html")
def demo(
    report: Annotated[Path, typer.Option(help="Where to write it.")] = Path("smc-demo.html"), seed: Seed = 0
) -> None:
    """Write a sample report on the Nile.

    It shows particle filters, then PMMH, each beside the exact answer.
    """
    with plainly():
        _work().demo(report, seed)
