"""How a file or its tree spells a dtype, for a registration that is to gain it."""

import re
from collections import Counter, defaultdict

from opvet.registry.dtypes import CPP_TYPES
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry

# The registry's own header declares these, so any registration can name them.
_ALWAYS_DECLARED = re.compile(r"(?:::)?phi::")


class Spellings:
    def __init__(self, registry: TreeRegistry) -> None:
        self._registry = registry
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        for registration in registry.registrations:
            for spelled, dtype in registration.types:
                self._counts[dtype][spelled] += 1

    def of(self, dtype: str, registration: Registration) -> str:
        """In the manner of the registration itself, or else of its file, or else of the tree."""
        if "::" not in CPP_TYPES[dtype]:
            return CPP_TYPES[dtype]
        for example in (registration, *self._registry.by_file[registration.site.file.name]):
            for spelled in self._in_the_manner_of(example, dtype):
                if self._is_declared(spelled, registration):
                    return spelled
        common = (spelled for spelled, _ in self._counts[dtype].most_common())
        return next(filter(_ALWAYS_DECLARED.match, common), CPP_TYPES[dtype])

    def _in_the_manner_of(self, example: Registration, dtype: str) -> list[str]:
        """The spellings of `dtype` in the namespaces that an example uses."""
        known = [spelled for spelled, _ in self._counts[dtype].most_common()]
        found = []
        for spelled, other in example.types:
            if "::" in CPP_TYPES[other]:
                found += [each for each in known if _namespace(each) == _namespace(spelled)]
                # The two are declared side by side, whereas `phi::complex64` has no `phi::complex<float>`.
                if {dtype, other} == {"float16", "bfloat16"} and spelled.endswith(other):
                    found.append(_namespace(spelled) + dtype)
        return found

    def _is_declared(self, spelled: str, registration: Registration) -> bool:
        """An alias such as `plat::float16` needs its declaration in sight."""
        if _ALWAYS_DECLARED.match(spelled):
            return True
        site = registration.site
        if any(
            other.site.start < site.start
            and other.condition in ("", registration.condition)
            and spelled in dict(other.types)
            for other in self._registry.by_file[site.file.name]
        ):
            return True
        namespace, _, name = spelled.rpartition("::")
        if not any(_namespace(own) == f"{namespace}::" for own, _ in registration.types):
            return False
        if alias := re.search(rf"\bnamespace\s+{re.escape(namespace)}\s*=\s*([\w:]+)", site.file.bare):
            namespace = alias[1]
        last = re.escape(namespace.rpartition("::")[2])
        declaration = re.compile(rf"\bnamespace\s+[\w:]*\b{last}\s*{{[^{{}}]*\busing\s+{re.escape(name)}\s*=")
        headers = self._registry.sources.reached(site.file, surely=True)
        return any(name in header.written and declaration.search(header.bare) for header in headers)


def _namespace(spelled: str) -> str:
    """With its closing `::`, or "" for a bare name."""
    return "".join(spelled.partition("<")[0].rpartition("::")[:2])
