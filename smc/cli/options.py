"""The options that the commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smc.cli.messages import plainly


def _reading_option(words: str, *flags: str) -> Any:
    return Option(*flags, help=words, show_default=False, rich_help_panel="If the file can be read two ways")


def option(words: str, *flags: str, **settings: Any) -> Any:
    return Option(*flags, help=words, show_default=False, **settings)


ModelName = Annotated[str, option("A name from `smc models`, or FILE.py:FUNCTION.")]
Settings = Annotated[
    list[str] | None, option("Fix a parameter. The rest are estimated.", "--set", metavar="NAME=VALUE")
]
Columns = Annotated[str | None, option("The observed columns, with commas between.")]
Seed = Annotated[int | None, option("Repeats a run.", min=0)]
Out = Annotated[Path | None, option("A .csv, .tsv, .xlsx or .parquet file. By default, standard output.")]
_METHODS = "By default, the best that applies. Or kalman, extended, unscented, hmm, bootstrap, guided, auxiliary"
Method = Annotated[str, Option(help=f"{_METHODS}, rao_blackwell, imm or ensemble.")]
SmoothingMethod = Annotated[str, Option(help=f"{_METHODS}, rao_blackwell, laplace or twisted.")]
Particles = Annotated[int | None, option("How many, for a particle method. By default, as many as --tolerance needs.")]
Tolerance = Annotated[float | None, option("The Monte Carlo error allowed, in standard deviations: 0.05 by default.")]


@dataclasses.dataclass
class Shared:
    """The options of every command that reads a data file."""

    file: Annotated[Path, Argument(help="CSV, TSV or space-separated text, xlsx or Parquet.", show_default=False)]
    model: ModelName
    time: Annotated[str | None, option("The column of times; or those of the date and the time of day.")] = None
    columns: Columns = None
    by: Annotated[str | None, option("The column that tells apart several series or scenes.")] = None
    lat: Annotated[str | None, option("The column of latitudes, in degrees. The states are then in metres.")] = None
    lon: Annotated[str | None, option("The column of longitudes.")] = None
    settings: Settings = None
    start: Annotated[list[str] | None, option("Where to begin estimating a parameter.", metavar="NAME=VALUE")] = None
    time_unit: Annotated[str | None, option("For a ready-made model: such as 1s, 1h or 1D; or row.")] = None
    seed: Seed = None
    out: Out = None
    report: Annotated[Path | None, option("Also write an HTML report.")] = None
    separator: Annotated[str | None, _reading_option("The character between cells.")] = None
    decimal: Annotated[str | None, _reading_option("The decimal mark: . or ,")] = None
    missing: Annotated[list[str] | None, _reading_option("A further spelling of a missing value, such as -999.")] = None
    day_first: Annotated[bool | None, _reading_option("How to read 03/04/2020.", "--day-first/--month-first")] = None
    date_format: Annotated[str | None, _reading_option("Such as %d.%m.%Y.")] = None
    timezone: Annotated[str | None, _reading_option("The zone of local times, such as Europe/Paris.")] = None
    encoding: Annotated[str, _reading_option("Such as cp1252 or utf-16. By default, utf-8.")] = "utf-8"
    sheet: Annotated[str | None, _reading_option("The sheet of a workbook.")] = None

    def reading_options(self) -> dict[str, Any]:
        """Return the options that go to `read_table`."""
        names = ("separator", "decimal", "day_first", "date_format", "timezone", "encoding", "sheet")
        return {name: getattr(self, name) for name in names} | {"missing": self.missing or ()}


def with_shared(command: Callable[..., None], **defaults: Any) -> Callable[..., None]:
    """Show Typer the fields of `Shared` in place of a command's first parameter, with any other defaults."""
    shared = dict(inspect.signature(Shared).parameters)
    shared |= {name: shared[name].replace(default=default) for name, default in defaults.items()}
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**given: Any) -> None:
        with plainly():
            command(Shared(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
