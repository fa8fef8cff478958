"""Find the commands, and turn errors into exit codes."""

import importlib
import pkgutil
import sys
import traceback
from typing import TYPE_CHECKING

from opvet import OpvetError
from opvet.cli import commands
from opvet.cli.pipes import outlast_closed_pipes

if TYPE_CHECKING:
    import typer


def build_app(arguments: list[str]) -> "typer.Typer":
    # Imported here, where a Ctrl-C is caught.
    import typer

    from opvet.cli.root import root

    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    # Import the chosen command alone, so that one command's libraries do not slow another's start.
    for name in [name for name in names if [name] == arguments[:1]] or names:
        app.command(name)(importlib.import_module(f"{commands.__name__}.{name}").command)
    return app


def main() -> None:
    outlast_closed_pipes()
    try:
        build_app(sys.argv[1:])(prog_name="opvet")
    except KeyboardInterrupt:
        print("opvet: interrupted", file=sys.stderr)
        sys.exit(130)
    except (OpvetError, OSError) as error:
        print(f"opvet: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        # Python's own exit code, 1, would read as "findings".
        traceback.print_exc()
        print("opvet: internal error; please report it with the traceback above", file=sys.stderr)
        sys.exit(2)
