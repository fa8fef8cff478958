// A small kernel library, which the tests build against the real wheel's headers.
#pragma once

#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_registry.h"

namespace toy {

template <typename T, typename Context>
void SpreadGradKernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out);

template <typename T, typename Context>
void Spread(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) {
  SpreadGradKernel<T, Context>(ctx, x, out);
}

template <typename T, typename Context>
void Multiply(const Context& ctx, const phi::DenseTensor& x, T factor, phi::DenseTensor* out) {
  T* data = ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) data[i] = factor * x.data<T>()[i];
}

}  // namespace toy
