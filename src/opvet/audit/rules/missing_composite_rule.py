from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Project, Severity, Site, project_rule
from opvet.audit.kernels import AuditedTree, audited_trees
from opvet.findings import Impact
from opvet.registry.composite import COMPOSITE_FILES, CompositeRules, can_decompose, read_composite_rules
from opvet.registry.suggest import did_you_mean


@project_rule("missing-composite-rule", severity=Severity.NOTE, impact=Impact.ERROR)
def missing_composite_rule(project: Project) -> Iterator[Diagnostic]:
    """A backward op has no PIR composite rule (a note), or its rule and its listing disagree (an error).

    Without a rule the op stays whole when a program is decomposed, so the compiler cannot fuse it. A rule
    has two halves, and either alone does nothing: a function in `details.h`, and the backward op's name in
    the generator's list.

    Reported:

    ```cpp
    // paddle/fluid/primitive/rule/vjp/details.h
    void swiglu_grad(const Tensor& x, const Tensor& out_grad, Tensor* x_grad) {}
    ```

    ```python
    # paddle/fluid/primitive/codegen/gen.py
    CUSTOM_VJP = ["swiglu"]  # error: missing-composite-rule
    ```

    Write the rule, and list it under the same name.

    Not reported:

    ```cpp
    // paddle/fluid/primitive/rule/vjp/details.h
    void swiglu_grad(const Tensor& x, const Tensor& out_grad, Tensor* x_grad) {}
    ```

    ```python
    # paddle/fluid/primitive/codegen/gen.py
    CUSTOM_VJP = ["swiglu_grad"]
    ```
    """
    trees = [tree for tree in project.shared(audited_trees) if tree.is_paddle]
    for tree in trees:
        project.watch(*(tree.root / name for name in COMPOSITE_FILES))
        if (rules := read_composite_rules(tree.root)) is None:
            project.not_run("missing-composite-rule", "the tree has no PIR composite rules and listing")
            continue
        whole = Site(str(rules.rule_file), 1), Site(str(rules.listing_file), 1)
        for diagnostic in (*_disagreements(tree, rules), *_without_rule(tree, rules)):
            if tree.audits(diagnostic.site, *diagnostic.related, *whole):
                yield diagnostic
    if not trees and any(tree.registry.registrations for tree in project.shared(audited_trees)):
        project.not_run("missing-composite-rule", "the files are not in a Paddle tree")


def _disagreements(tree: AuditedTree, rules: CompositeRules) -> Iterator[Diagnostic]:
    backward_ops = {op.name for op in tree.registry.ops if op.is_backward}
    unlisted = {name: line for name, line in rules.written.items() if name not in rules.listed}
    for name, line in rules.listed.items():
        if name in rules.written:
            continue
        site, related = Site(str(rules.listing_file), line, "listed here"), []
        if (meant := f"{name}_grad") in unlisted:
            related = [Site(str(rules.rule_file), unlisted.pop(meant), "the rule")]
            message = f"{name} is listed where the rule is {meant}, so that listing has no effect"
        else:
            message = (
                f"{name} is listed, and {rules.rule_file.name} has no such rule{did_you_mean(name, unlisted)}"
            )
        yield Diagnostic(site, message, tuple(related), Severity.ERROR, identity=(name, "listed"))
    for name, line in unlisted.items():
        if name in backward_ops or not backward_ops:  # the rest are helpers
            site = Site(str(rules.rule_file), line, "the rule")
            message = f"{name} has a composite rule, and {rules.listing_file.name} does not list it"
            yield Diagnostic(site, message, severity=Severity.ERROR, identity=(name, "written"))


def _without_rule(tree: AuditedTree, rules: CompositeRules) -> Iterator[Diagnostic]:
    seen = {*rules.written, *rules.listed}
    for op in tree.registry.ops:
        if can_decompose(op) and op.name not in seen:
            seen.add(op.name)
            kernels = [tree.site(each, "its kernel") for name in op.kernels for each in tree.named(name)]
            audited = tuple(filter(tree.audits, kernels))
            site = Site(str(op.path), op.line)
            yield Diagnostic(site, f"{op.name} has no composite rule", audited[:1], identity=(op.name,))
