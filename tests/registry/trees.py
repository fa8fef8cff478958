"""Small source trees for the tests of the registry, its rules and the pruner."""

import textwrap


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return root


def snapshot(root):
    files = [path for path in root.rglob("*") if path.is_file() and ".opvet-prune" not in path.parts]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def function(name):
    return f"{name.title().replace('_', '')}Kernel"


def register(name, backend="CPU", dtypes="float", body=""):
    return f"PD_REGISTER_KERNEL({name}, {backend}, ALL_LAYOUT, phi::{function(name)}, {dtypes}) {{{body}}}\n"


def declare(name):
    return f"namespace phi {{ template <typename T, typename C> void {function(name)}(const C& c); }}\n"


def define(name, code=""):
    head = f"template <typename T, typename C>\nvoid {function(name)}(const C& c)"
    return f"namespace phi {{\n{head} {{ {code} }}\n}}\n"


def kernel(name, code="", backend="CPU", dtypes="float"):
    return define(name, code) + register(name, backend, dtypes)


def op(name, func=None, *, args="Tensor x", key="op", data_type=None, **fields):
    lines = [f"- {key} : {name}", f"  args : ({args})", "  kernel :", f"    func : {func or name}"]
    lines += [f"    data_type : {data_type}"] if data_type else []
    return "\n".join([*lines, *(f"  {field} : {value}" for field, value in fields.items()), "", ""])


def backward_op(name, func=None, **fields):
    return op(name, func, key="backward_op", **fields)
