- id: opvet-audit
  name: opvet audit
  description: Block new defects in C++ and CUDA kernel sources.
  entry: opvet audit --format concise --fail-on warning
  language: python
  # By default pre-commit uses its own Python, which may be too old for opvet.
  language_version: python>=3.11
  files: \.(c|cc|cpp|cxx|cu|hip|kps|xpu|h|hh|hpp|hxx|cuh|inc|inl)$
  # opvet uses every core itself.
  require_serial: true
