- id: opvet-audit
  name: opvet audit
  description: Block new defects in C++ and CUDA kernel sources.
  entry: opvet audit --format concise --fail-on warning
  language: python
  # By default pre-commit uses its own Python, which may be too old for opvet.
  language_version: python>=3.11
  files: (?i)\.(c|cc|cpp|cxx|c\+\+|cu|hip|kps|mlu|xpu|h|hh|hpp|hxx|h\+\+|cuh|inc|inl|ipp|tpp|tcc|txx|cuinc|cuinl)$
  # opvet uses every core itself.
  require_serial: true
