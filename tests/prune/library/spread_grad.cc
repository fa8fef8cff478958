#include "kernels.h"

namespace toy {

template <typename T, typename Context>
void SpreadGradKernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) {
  Multiply<T>(ctx, x, T(2), out);
}

}  // namespace toy

PD_REGISTER_KERNEL(toy_spread_grad, CPU, ALL_LAYOUT, toy::SpreadGradKernel, float, double) {}
