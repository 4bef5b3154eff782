"""The `reformer` command. Each subcommand is a thin wrapper that imports its Python call when it runs."""

import logging
import sys

import typer

from reformer.cli import data, generate, judge, scenes

app = typer.Typer(
    help="Learn from labelled I/Q captures and generate realistic new ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    generate.demo,
    data.dataset,
    generate.train,
    generate.sample,
    scenes.scenes,
    judge.evaluate,
    judge.gain,
    generate.info,
):
    app.command()(command)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("reformer").setLevel(logging.INFO)
    try:
        app(prog_name="reformer")
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        sys.exit(f"error: {error}")
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported here
            raise
        sys.exit(f"error: {str(error).splitlines()[0]}")
