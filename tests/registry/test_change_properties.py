"""Properties of the comparison of two versions of a file, on generated code."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from opvet.registry.changes.differences import differing_parts
from opvet.registry.changes.parts import PartReader
from opvet.source.tree import SourceTree

# Each space is a place for layout. NAME is what is declared, and VALUE what may change.
FORMS = [
    "int NAME ( ) { return VALUE ; }",
    'template < typename T > void NAME ( T x = T { } ) { Run ( "}//" , VALUE ) ; }',
    "struct NAME : Base < A < int > > { int operator ( ) ( ) { return VALUE ; } } ;",
    "class Holder_NAME { public : int size ; auto NAME ( ) const { return VALUE ; } } ;",
    "template < > void Box < int > :: NAME ( ) { Run ( [ ] { VALUE ; } ) ; }",
    "using NAME = Array < VALUE > ;",
    "constexpr auto NAME = VALUE ;",
]
VALUES = st.sampled_from(["1", "2", '"a"', '"b"', "'a'", "'b'", "x+1", "x-1"])
GAPS = st.sampled_from([" ", "\n", "\r\n\t", " /* { */ ", " // \xd6\xd0 }\r\n"])


def parts(declarations, gaps):
    texts = [form.replace("NAME", name).replace("VALUE", value) for name, form, value in declarations]
    words = f"namespace phi {{ {' '.join(texts)} }}".split()
    content = "".join(word + gaps[index % len(gaps)] for index, word in enumerate(words)).encode("latin-1")
    tree = SourceTree(Path("/tree"), overlay={"/tree/a.h": content}, members=["/tree/a.h"])
    return PartReader(tree, []).parts(tree.files["a.h"])


@given(
    st.lists(st.tuples(st.sampled_from(FORMS), VALUES, VALUES), max_size=6),
    st.lists(GAPS, min_size=1, max_size=5),
    st.randoms(),
)
def test_just_the_edited_declarations_differ_whatever_the_layout_and_order(rows, gaps, random):
    old = [(f"name{index}", form, value) for index, (form, value, _) in enumerate(rows)]
    new = [(f"name{index}", form, value) for index, (form, _, value) in enumerate(rows)]
    edited = {name for name, _, _ in set(new) - set(old)}
    random.shuffle(new)
    assert {part.name for part in differing_parts(parts(old, [" "]), parts(new, gaps))} == edited
