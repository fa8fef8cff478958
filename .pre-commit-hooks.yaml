- id: opvet-audit
  name: opvet audit
  description: Block new defects in C++ and CUDA kernel sources.
  entry: opvet audit --format concise --fail-on warning
  language: python
  files: \.(c|cc|cpp|cxx|cu|hip|kps|xpu|h|hh|hpp|hxx|cuh|inc|inl)$
  # opvet uses every core itself.
  require_serial: true
