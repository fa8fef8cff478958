"""The rules' documentation, from their docstrings."""

from opvet.audit.api import Rule, all_rules
from opvet.audit.config import suggestion
from opvet.audit.suppression import UNUSED_SUPPRESSION
from opvet.errors import OpvetError


def _documented() -> list[Rule]:
    return [*all_rules().values(), UNUSED_SUPPRESSION]


def rule_docs() -> dict[str, str]:
    """Each rule's documentation in Markdown, by name. The first line is its summary."""
    return {rule.name: rule.doc for rule in _documented()}


def explain(name: str) -> str:
    """What a rule finds, why that matters and how to mend it, in Markdown."""
    docs = rule_docs()
    if name not in docs:
        raise OpvetError(f"there is no rule {name}; {suggestion(name, docs)}")
    return docs[name]


def rules_page() -> str:
    rules = _documented()
    rows = [f"| [`{rule.name}`](#{rule.name}) | {rule.doc.splitlines()[0]} |" for rule in rules]
    head = [
        "# Audit rules",
        "<!-- Made from the rules' docstrings: opvet explain --page > docs/rules.md -->",
        "`opvet explain NAME` prints the same text. [Audit](audit.md) says how to run them.",
        "The examples run as the rules' tests. A comment such as `// error: int32-loop` marks each line\n"
        "that is reported. Where an example has several files, a comment on the first line names each.",
        "\n".join(["| Rule | Finds |", "|---|---|", *rows]),
    ]
    return "\n\n".join([*head, *(f"## {rule.name}\n\n{rule.doc}" for rule in rules)]) + "\n"
