#include "kernels.h"

namespace toy {

template <typename T, typename Context>
void NegateGradKernel(const Context& ctx, const phi::DenseTensor& dy, phi::DenseTensor* dx) {
  T* data = ctx.template Alloc<T>(dx);
  for (int64_t i = 0; i < dx->numel(); ++i) data[i] = -dy.data<T>()[i];
}

}  // namespace toy

PD_REGISTER_KERNEL(negate_grad, CPU, ALL_LAYOUT, toy::NegateGradKernel, float) {}
