// CMake generates this header, and wheels lack it. The rest of it only pulls objects out of a static library.
#pragma once

#include "paddle/phi/kernels/funcs/jit/helper.h"
#include "paddle/phi/kernels/funcs/jit/registry.h"
