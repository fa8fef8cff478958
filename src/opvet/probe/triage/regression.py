"""A finding as a unittest file, in the manner of Paddle's test/legacy_test."""

import re
from dataclasses import replace

from opvet.probe.model.call import short_name
from opvet.probe.model.case import Aids
from opvet.probe.model.failure import Failure
from opvet.probe.model.printer import indented
from opvet.probe.model.script import Listing, comment, guard_source, imports_of, listing_of, wrapped
from opvet.probe.model.settings import Settings
from opvet.probe.triage.harm import family_of, is_fixed_by_refusal
from opvet.target.memory import GUARD_LIBRARY, NO_THREAD_CACHE

_TRIES_TO_CRASH = 5


def regression_test(failure: Failure, title: str, settings: Settings, aids: Aids) -> str:
    """It has the steps of the script that was seen to fail, and needs only NumPy and Paddle."""
    if failure.kind == "wrong" and not is_fixed_by_refusal(failure):  # or any error would pass the test
        failure = replace(failure, trial=replace(failure.trial, may_refuse=()))
    listing = listing_of(failure, settings, aids, leave="return")
    topic = family_of(failure) or ("survives" if failure.is_death else failure.case.check.rule)
    method = "test_" + re.sub(r"\W", "_", topic.lower())
    name = "".join(word.capitalize() for word in re.split(r"[\W_]+", f"{short_name(failure.api)} {topic}"))
    if failure.is_death or listing.fills_memory or aids.guard_pages:
        may_survive = failure.kind == "signal" and not failure.trial.program.huge  # huge ones are too slow
        helpers, body = _in_own_process(listing, aids, repeated=may_survive)
        methods = [f"def {method}(self):", *indented(body)]
    else:
        helpers, methods = [], _in_this_process(listing, failure, aids, method)
    parts = [
        *helpers,
        "\n".join(
            wrapped(line).rstrip() for line in [f"class Test{name}(unittest.TestCase):", *indented(methods)]
        ),
        'if __name__ == "__main__":\n    unittest.main()',
    ]
    code = "\n\n\n".join(parts)
    standard, others = imports_of(code, aids)
    imports = "\n".join([*(f"import {module}" for module in standard), "", *others])
    return f"{comment(f'Regression test: {title}.')}\n{imports}\n\n\n{code}\n"


def _in_this_process(listing: Listing, failure: Failure, aids: Aids, method: str) -> list[str]:
    """Other tests run in the same process, so it puts back each mode and flag that it sets."""
    program, steps = failure.trial.program, listing.steps
    set_up = ["self.addCleanup(paddle.set_device, paddle.get_device())"]
    if flags := re.findall(r"FLAGS_\w+", "\n".join(listing.start)):
        set_up.append(f"self.addCleanup(paddle.set_flags, paddle.get_flags({flags}))")
    if program.static is None:
        set_up.insert(0, "paddle.disable_static()")
    else:
        set_up.append("self.addCleanup(paddle.disable_static)")
        if program.static.decomposed:
            set_up.append("self.addCleanup(paddle.base.core._set_prim_all_enabled, False)")
        if not aids.for_paddle_2:  # whose steps have a program of their own already
            steps = [
                "with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):",
                *indented(steps),
            ]
    return [
        "def setUp(self):",
        *indented(set_up),
        "",
        f"def {method}(self):",
        *indented([*listing.start, *steps]),
    ]


def _in_own_process(listing: Listing, aids: Aids, *, repeated: bool) -> tuple[list[str], list[str]]:
    """What stands before the class, and the body of its test."""
    helpers = ["\n".join(map(wrapped, ["def steps():", *indented([*listing.start, *listing.steps])]))]
    body = ["environment = dict(os.environ)"]
    if aids.guard_pages:
        why = f"An access out of bounds may change no result, so each tensor's {aids.guard_pages} is guarded."
        helpers.insert(0, comment(why) + guard_source(aids.guard_pages).rstrip())
        body += [
            "folder = tempfile.TemporaryDirectory()",
            "self.addCleanup(folder.cleanup)",
            f'library = environment["LD_PRELOAD"] = os.path.join(folder.name, "{GUARD_LIBRARY}")',
            'compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]',
            "subprocess.run(compiler, input=GUARD, text=True, check=True)",
        ]
    elif listing.fills_memory:
        body.append(f'environment["GLIBC_TUNABLES"] = "{NO_THREAD_CACHE}"  # or glibc reuses memory unfilled')
    else:
        body = []
    environment = ", env=environment" if body else ""
    attempt = [
        f"child = subprocess.run(command, capture_output=True{environment})",
        'self.assertEqual(child.returncode, 0, child.stderr.decode(errors="replace"))',
    ]
    if repeated:
        attempt = [
            f"for _ in range({_TRIES_TO_CRASH}):  # a damaged heap does not kill every process",
            *indented(attempt),
        ]
    return helpers, [
        *body,
        "# A crash, or a changed allocator, must not reach the other tests.",
        "code = \"import runpy, sys; runpy.run_path(sys.argv[1])['steps']()\"",
        'command = [sys.executable, "-c", code, __file__]',
        *attempt,
    ]
