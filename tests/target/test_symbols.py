"""Symbols of objects that the real compiler made."""

import subprocess

from hypothesis import given
from hypothesis import strategies as st

from opvet.target.symbols import callers_of, demangled, name_parts, read_symbols

SOURCE = """
#include <string>
#include <vector>
extern "C" int plain();
namespace a {
template <class T> struct Box { virtual ~Box(); bool operator<(const Box&); std::string Name(); };
namespace b { template <class T, int N> void Run(T); extern int count; }
struct Shape { Shape(); virtual void Draw(); };
}
__attribute__((noinline, cold)) static void Near() { a::b::Run<std::vector<void (*)(int)>, 3>({}); }
void Far() { Near(); }
int Other(a::Box<int>& box) { return (box < box) + box.Name().size() + a::b::count + plain(); }
a::Shape::Shape() {}
"""


def test_what_an_object_needs_and_who_needs_it(tmp_path):
    path = tmp_path / "my object.o"
    command = ["g++", "-O1", "-fPIC", "-ffunction-sections", "-c", "-xc++", "-", "-o", path]
    subprocess.run(command, input=SOURCE.encode(), check=True)
    needed = sorted(read_symbols(path, mangled=True).needed)
    symbols = dict(zip(map(name_parts, demangled(needed)), needed, strict=True))
    wanted = ["a::b::Run", "a::Box::operator", "a::Box::Name", "a::b::count", "plain", "a::Shape"]
    assert {tuple(name.split("::")) for name in wanted} <= symbols.keys()
    callers = set(demangled(sorted(callers_of(path, [symbols["a", "b", "Run"]]))))
    assert {"Near", "Far"} <= callers
    assert "Other" not in callers


words = st.from_regex(r"[A-Z][a-z_0-9]{0,5}", fullmatch=True)
types = st.recursive(
    words,
    lambda inner: (
        st.builds("{}::{}<{}, {} >".format, words, words, inner, inner)
        | st.builds("void (*)({} const&)".format, inner)
    ),
    max_leaves=6,
)


@given(st.lists(st.tuples(words, st.none() | types), min_size=1), st.sampled_from(["", "typeinfo name for "]))
def test_template_arguments_never_change_a_name(parts, prefix):
    name = "::".join(word if argument is None else f"{word}<{argument} >" for word, argument in parts)
    assert name_parts(prefix + name) == tuple(word for word, _ in parts)
