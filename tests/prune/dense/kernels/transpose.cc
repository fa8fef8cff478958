#include "kernels.h"
#include "paddle/common/flags.h"

// The wheel registers this flag too, and exits if it is registered again.
PHI_DEFINE_bool(dump_jitcode, false, "");

namespace phi {

template <typename T, typename Context>
void TransposeKernel(const Context& ctx, const DenseTensor& x, const std::vector<int>& axis, DenseTensor* out) {
  const int64_t rows = x.dims()[0], columns = x.dims()[1];
  out->Resize({columns, rows});
  T* data = ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) data[i % columns * rows + i / columns] = x.data<T>()[i];
}

}  // namespace phi

PD_REGISTER_KERNEL(transpose, CPU, ALL_LAYOUT, phi::TransposeKernel, float) {}
