"""The ops whose shape inference, composite rule or YAML entry has changed."""

from collections import defaultdict
from pathlib import Path

from opvet.registry.changes.layers import RULE_FOLDERS
from opvet.registry.changes.parts import Part
from opvet.registry.ops import Op


class OpCode:
    """The functions that serve an op besides its kernels."""

    def __init__(self, ops: list[Op]) -> None:
        self._by_name: dict[str, list[Op]] = defaultdict(list)
        self._by_inference: dict[str, list[Op]] = defaultdict(list)
        for op in ops:
            self._by_name[op.name].append(op)
            if op.infer_function:
                self._by_inference[op.infer_function.rpartition("::")[2]].append(op)

    def served_by(self, part: Part) -> list[Op]:
        if part.file.name.startswith(RULE_FOLDERS) and not part.owner:
            return [op for op in self._by_name.get(part.name.removesuffix("_decomp"), ()) if not op.is_sparse]
        if part.entity.namespace and part.entity.namespace[0] == "phi":
            return self._by_inference.get(part.name, [])
        return []


def changed_entries(ops: list[Op], path: Path, old: bytes) -> list[Op]:
    """The ops of a YAML file whose entries are new, or say something else than in its old content."""
    if not (listed := [op for op in ops if op.path == path]):
        return []
    before, after = _entries(old), _entries(path.read_bytes())
    return [op for op in listed if before.get(op.name) != after.get(op.name)]


def _entries(content: bytes) -> dict[str, str]:
    """Each op's entry, without comments and white space."""
    import yaml  # slow to import

    try:
        loaded = yaml.load(content.decode(errors="replace"), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError:
        return {}  # so that every op of the other version counts as changed
    entries = [each for each in loaded if each and isinstance(each, dict)] if isinstance(loaded, list) else []
    return {str(next(iter(entry.values()))): "".join(str(entry).split()) for entry in entries}
