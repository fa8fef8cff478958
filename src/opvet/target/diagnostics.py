"""What a compiler said: where the errors are, the lines that matter, and what to install."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# GCC and Clang write `a.cc:3:7: error`, and nvcc `a.cu(3): error`.
_PLACE = r"(?P<path>\S.*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\)): +"
_ERROR = re.compile(_PLACE + r"(?:fatal |catastrophic )?error\b")
_ORIGIN = re.compile(_PLACE + r"(?:required from here|note: in instantiation of|note: in expansion of)")
_ANY_ERROR = re.compile(r"\b(?:error|fatal)\b", re.IGNORECASE)
_MISSING = re.compile(
    r"fatal error: (?:(.+): No such file or directory|'(.+)' file not found)|cannot open source file \"(.+)\""
)
_DROPPED_FROM_CUB = re.compile(r'"cub" has no member "(?:\w+InputIterator|Sum|Max|Min|Equality)"')
_MAX_ERRORS, _MAX_WIDTH = 3, 400

_NVIDIA = (
    "install NVIDIA's wheel {} (with -cu12 for CUDA 12) in the Python that has Paddle, or the library itself"
)
_PROVIDERS = {
    r"(unsupported/)?Eigen/": "install Eigen (libeigen3-dev on Debian)",
    r"glog/": "install glog (libgoogle-glog-dev on Debian)",
    r"gflags/": "install gflags (libgflags-dev on Debian)",
    r"cblas\.h": "install a CBLAS (libopenblas-dev on Debian)",
    r"dnnl|oneapi/dnnl": "install oneDNN (libdnnl-dev on Debian)",
    r"xxhash\.h": "install xxHash (libxxhash-dev on Debian)",
    r"utf8proc\.h": "install utf8proc (libutf8proc-dev on Debian)",
    r"dlpack/": "install DLPack (libdlpack-dev on Debian)",
    r"Python\.h": "install Python's headers (python3-dev on Debian)",
    r"cudnn(_v\d+)?\.h": "install cuDNN (NVIDIA's wheel nvidia-cudnn-cu13 or -cu12, beside Paddle)",
    r"nccl\.h": "install NCCL (NVIDIA's wheel nvidia-nccl-cu13 or -cu12, beside Paddle)",
    r"curand": _NVIDIA.format("nvidia-curand"),
    r"cublas": _NVIDIA.format("nvidia-cublas"),
    r"cusolver": _NVIDIA.format("nvidia-cusolver"),
    r"cusparse": _NVIDIA.format("nvidia-cusparse"),
    r"cufft": _NVIDIA.format("nvidia-cufft"),
    r"nvrtc": _NVIDIA.format("nvidia-cuda-nvrtc"),
    r"cuda\w*\.h|thrust/|cub/": "install the CUDA toolkit",
    r"cutlass/|cute/": "get CUTLASS, and give its folder with --include-dir",
    r"paddle/phi/core/dense_tensor\.inl": "wheels before Paddle 3.0 lack it; use a later one",
    r".*\.pb\.h": "the build generates it; give the build folder with --include-dir",
}


def plain(output: str) -> str:
    return _COLOUR.sub("", output)


def error_places(output: str) -> list[tuple[str, int]]:
    """The path and line of each error, and of the code that led to it."""
    matches = (_ERROR.match(line) or _ORIGIN.match(line) for line in output.splitlines())
    return [(match["path"], int(match["line"] or match["nvcc_line"])) for match in matches if match]


def summary(output: str) -> str:
    """The first errors, without the warnings, candidates and chains of includes around them."""
    lines = list(dict.fromkeys(output.splitlines()))
    errors = list(filter(_ERROR.match, lines)) or list(filter(_ANY_ERROR.search, lines)) or lines[-3:]
    shown = [*errors[:_MAX_ERRORS], *list(filter(_ORIGIN.match, lines))[:1]]
    shown = [line if len(line) <= _MAX_WIDTH else line[:_MAX_WIDTH] + "..." for line in shown]
    if len(errors) > _MAX_ERRORS:
        shown.append(f"and {len(errors) - _MAX_ERRORS} more")
    if missing := _MISSING.search(output):
        header = next(filter(None, missing.groups()))
        remedies = (remedy for pattern, remedy in _PROVIDERS.items() if re.match(pattern, header))
        shown.append(f"{header} is missing: {next(remedies, 'give its folder with --include-dir')}")
    elif _DROPPED_FROM_CUB.search(output):
        shown.append(
            "CUDA 13 dropped parts of CUB; for older code, install nvidia-cuda-cccl-cu12 beside Paddle"
        )
    return "\n".join(shown)
