"""Write the running Paddle's kernel registry as JSON. Usage: dump OUTPUT"""

import json
import sys
from pathlib import Path

import paddle


def registered_keys() -> dict[str, list[str]]:
    """Each kernel name with its keys, as text such as "(CPU, Undefined(AnyLayout), float32)"."""
    core = (getattr(paddle, "base", None) or paddle.fluid).core
    keys: dict[str, list[str]] = {}
    for kind in ("function", "structure"):
        for name, found in core._get_registered_phi_kernels(kind).items():
            keys.setdefault(name, []).extend(found)
    return keys


if __name__ == "__main__":
    answer = {"paddle": paddle.__version__, "kernels": registered_keys()}
    Path(sys.argv[1]).write_text(json.dumps(answer), encoding="utf-8")
