"""`opvet explain`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.markdown import Markdown

from opvet import OpvetError
from opvet.audit import rule_docs
from opvet.audit.config import suggestion
from opvet.audit.manual import rules_page


def command(
    name: Annotated[
        str | None, typer.Argument(help="An audit rule or a probe check. With none, all are listed.")
    ] = None,
    page: Annotated[
        bool, typer.Option("--page", help="Print every audit rule as one Markdown page.")
    ] = False,
) -> None:
    """Say what a rule or check finds, why it matters, and how to mend it."""
    if page:
        print(rules_page(), end="")
        return
    rules = rule_docs()
    checks = {} if name in rules else _check_docs()
    docs = rules | checks
    if name is None:
        width = max(map(len, docs))
        for title, group in (("Audit rules", rules), ("Probe checks", checks)):
            print(title)
            for each, text in group.items():
                print(f"  {each:<{width}}  {text.splitlines()[0]}")
    elif name not in docs:
        raise OpvetError(f"there is no rule or check {name}; {suggestion(name, docs)}")
    elif (console := Console()).is_terminal:
        console.print(Markdown(f"**{name}**: {docs[name]}"))
    else:
        print(f"{name}: {docs[name]}")


def _check_docs() -> dict[str, str]:
    from opvet.probe import check_docs  # slow to import, and a rule's text does not need it

    return dict(check_docs())
