#include "kernels.h"

namespace toy {

template <typename T, typename Context>
void NegateGradKernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) {
  Multiply<T>(ctx, x, T(-1), out);
}

}  // namespace toy

PD_REGISTER_KERNEL(toy_negate_grad, CPU, ALL_LAYOUT, toy::NegateGradKernel, float, double) {}
