"""Print docs/commands.md from the commands' own help."""

from collections.abc import Iterator

import click

from fedrock.cli.main import main

INTRODUCTION = """# Commands

This page is each command's `--help`; `python scripts/reference.py > docs/commands.md` writes it.

For completion, add `eval "$(_FEDROCK_COMPLETE=bash_source fedrock)"` to `~/.bashrc`, or the same with
`zsh_source` to `~/.zshrc`.
"""


def sections(command: click.Command, name: str, parent: click.Context | None = None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    if parent is None or not isinstance(command, click.Group):
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            if subcommand := command.get_command(context, each):
                yield from sections(subcommand, each, context)


if __name__ == "__main__":
    print("\n".join([INTRODUCTION, *sections(main, "fedrock")]), end="")
