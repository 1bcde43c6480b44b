"""The command line. Nothing heavy is loaded until a command runs."""

from smc.cli.commands import app


def main() -> None:
    app(prog_name="smc")
