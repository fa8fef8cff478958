#include "kernels.h"

namespace toy {

template <typename T, typename Context>
void TwiceGradKernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) {
  Multiply<T>(ctx, x, T(2), out);
}

// Calls a backward kernel of another file, through the header.
template <typename T, typename Context>
void TwiceKernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) {
  Spread<T>(ctx, x, out);
}

#define DEFINE_KERNELS(Name, factor)                                                           \
  template <typename T, typename Context>                                                      \
  void Name##Kernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) {     \
    Multiply<T>(ctx, x, T(factor), out);                                                       \
  }                                                                                            \
  template <typename T, typename Context>                                                      \
  void Name##GradKernel(const Context& ctx, const phi::DenseTensor& x, phi::DenseTensor* out) { \
    Multiply<T>(ctx, x, T(factor), out);                                                       \
  }

DEFINE_KERNELS(Thrice, 3)

}  // namespace toy

PD_REGISTER_KERNEL(toy_twice_grad, CPU, ALL_LAYOUT, toy::TwiceGradKernel, float, double) {}

#define REGISTER_BOTH(name, Name)                                                       \
  PD_REGISTER_KERNEL(name##_grad, CPU, ALL_LAYOUT, toy::Name##GradKernel, float, double) {} \
  PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, toy::Name##Kernel, float, double) {         \
    kernel->OutputAt(0).SetDataType(phi::DataType::UNDEFINED);                          \
  }

#ifndef TOY_SMALL
REGISTER_BOTH(toy_thrice, Thrice)
#endif

PD_REGISTER_KERNEL(toy_twice, CPU, ALL_LAYOUT, toy::TwiceKernel, float, double) {}
