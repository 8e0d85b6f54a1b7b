"""The `fedrock` command: global options, lazy subcommands, and errors as exit codes."""

import contextlib
import errno
import gc
import importlib
import os
from pathlib import Path
from typing import Any

import click

from fedrock.cli import terminal
from fedrock.errors import DataError, FedrockError, UsageError, Waiting

# Name, module and summary. A module is imported only when its command runs, so start-up stays short.
_COMMANDS = {
    "server": ("server", "Set up a federation and merge its rounds."),
    "client": ("client", "Enrol a site, join and train."),
    "status": ("review", "Say whose turn it is and what to do next."),
    "ledger": ("review", "Show what was released and the budget left."),
    "verify": ("review", "Check bundles, or a whole archive's chain of rounds."),
    "inspect": ("review", "Account for every byte of a bundle."),
    "predict": ("model", "Apply the model to data."),
    "evaluate": ("model", "Score the model on labelled data."),
    "export": ("model", "Write the model for other tools."),
    "push": ("transfer", "Send the outbox to the drop."),
    "pull": ("transfer", "Fetch new bundles from the drop."),
    "transfer": ("transfer", "Set up a host that only moves files."),
    "run": ("operations", "Do whatever is next, then exit; made for cron."),
    "doctor": ("operations", "Rehearse before the first round."),
    "schedule": ("operations", "Write cron, systemd and Slurm files."),
    "prune": ("upkeep", "Delete the large files of old rounds."),
    "recover": ("upkeep", "Catch up after a restore from backup."),
    "demo": ("study", "Run a three-site federation on generated data."),
    "simulate": ("study", "Run a federation and its baselines on one machine."),
    "report": ("study", "Write one self-contained HTML page."),
    "audit": ("study", "Attack the site's own model, to see what it leaks."),
    "rock": ("rock", "Prepare, characterise and simulate rock images."),
}
_EXTRAS = {
    "neural": {"jinja2", "matplotlib", "openpyxl", "pandas", "torch"},
    "rock": {"h5py", "imagecodecs", "numba", "tifffile"},
    "porosity": {"lasio", "PIL", "segyio", "xgboost"},
    "all": {"dask", "distributed", "sklearn"},
}


class _Fedrock(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"fedrock.cli.{_COMMANDS[cmd_name][0]}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            failure = _explain(error)
            if ctx.params["verbose"]:
                terminal.log.exception("Traceback")
            click.echo(terminal.printable(str(failure)), err=True)
            ctx.exit(failure.exit_code)


def _explain(error: Exception) -> FedrockError:
    if isinstance(error, FedrockError):
        return error
    if isinstance(error, ModuleNotFoundError):
        missing = (error.name or "").partition(".")[0]
        for extra, modules in _EXTRAS.items():
            if missing in modules:
                return UsageError(
                    f'This needs {missing}. In fedrock\'s folder, run: pip install ".[{extra}]"'
                )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Waiting("The disk is full. Nothing was lost: free some space and run the command again.")
    if isinstance(error, OSError) and error.filename:
        return DataError(f"{error.filename}: {error.strerror}.")
    return FedrockError(
        f"Unexpected {type(error).__name__}: {error}\nRun `fedrock --verbose …` to see where."
    )


@click.group(cls=_Fedrock, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "-C",
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run as if started in DIR.",
)
@click.option("-v", "--verbose", is_flag=True, help="Show details, and a traceback on errors.")
@click.version_option(package_name="fedrock")
@click.pass_context
def main(ctx: click.Context, folder: Path | None, verbose: bool) -> None:
    """Train one model across air-gapped organisations by exchanging files.

    Exit codes: 0 done, 2 usage, 65 bad data or bundle, 75 waiting, 77 refused by policy or budget.
    """
    if folder:
        ctx.with_resource(contextlib.chdir(folder))
    ctx.with_resource(terminal.attached(verbose))


def start() -> None:
    """The entry point. Most of a short command's time is imports, which these two settings shorten."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.set_threshold(10_000)
    try:
        main(prog_name="fedrock")
    finally:
        gc.freeze()  # Spares the last collection, which after importing torch takes a noticeable time.
