"""The device contexts that code is compiled for."""

from collections.abc import Set

from opvet.registry.reader import Registration

Contexts = frozenset[str]

_CONTEXTS = {
    "CPU": ["CPU"],
    "GPU": ["GPU"],
    "GPUDNN": ["GPU"],
    "XPU": ["XPU"],
    "KPS": ["GPU", "XPU"],
    "OneDNN": ["OneDNN"],
}
ANY_CONTEXT = frozenset({"CPU", "GPU", "XPU", "Custom"})
_CONTEXT_TYPES = {
    f"{prefix}{device}Context": contexts
    for prefix, contexts in {**_CONTEXTS, "CUDA": ["GPU"], "MKLDNN": ["OneDNN"], "Custom": ["Custom"]}.items()
    for device in ("", "Device")
}
_CONTEXT_WORDS = frozenset(_CONTEXT_TYPES)


def backend_contexts(backend: str) -> Contexts:
    return ANY_CONTEXT if backend == "ALL_BACKEND" else frozenset(_CONTEXTS.get(backend, ["Custom"]))


def contexts_of(registration: Registration) -> Contexts:
    """The device contexts that a registration instantiates its function for."""
    return frozenset(name for backend, _ in registration.backends for name in backend_contexts(backend))


def mentioned_contexts(words: Set[str]) -> Contexts:
    found = {context for word in words & _CONTEXT_WORDS for context in _CONTEXT_TYPES[word]}
    # The pool's GetByPlace returns a context whose type is never written.
    return frozenset(found | ANY_CONTEXT if "GetByPlace" in words else found)
