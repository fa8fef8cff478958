// Enough kernels to run a dense layer. The tests build them against the real wheel's headers.
#pragma once

#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_registry.h"

namespace phi {

// The wheel exports a function of this very name and type, so a link against it would not miss this one.
template <typename T, typename Context>
void TransposeKernel(const Context& ctx, const DenseTensor& x, const std::vector<int>& axis, DenseTensor* out);

}  // namespace phi
