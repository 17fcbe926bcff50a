"""Print docs/reference/commands.md, from the commands' own help."""

import typer.main

from attngraph_cli.main import app

INTRODUCTION = """# Commands

<!-- `make docs` writes this page from the commands' help. -->

Results go to standard output, and progress and warnings to standard error. The exit status is 2 for wrong
usage and 1 for any other failure. A file that cannot be read is named, and the others are still worked on
(`compare` stops).
No file is replaced without `--overwrite`. `demo` and `reproduce`, which you can run again, replace only what
they wrote and you have not changed. They list that in the folder's `.attngraph-outputs`.
`attngraph --version` gives the version to cite."""


def page():
    parts = [INTRODUCTION]
    for name, command in typer.main.get_command(app).commands.items():
        context = command.context_class(command, info_name=f"attngraph {name}", terminal_width=110)
        context.help_option_names = []
        parts.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
