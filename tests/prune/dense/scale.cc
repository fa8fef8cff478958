// Paddle 2 ends each model that it saves with this op.
#include "kernels.h"

template <typename T, typename Context>
void Scale(const Context& ctx, const phi::DenseTensor& x, const phi::Scalar& scale, const phi::Scalar& bias,
           bool bias_after_scale, phi::DenseTensor* out) {
  T* data = ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) data[i] = x.data<T>()[i] * scale.to<T>() + bias.to<T>();
}

PD_REGISTER_KERNEL(scale, CPU, ALL_LAYOUT, Scale, float) {}
