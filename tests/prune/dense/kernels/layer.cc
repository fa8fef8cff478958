#include <algorithm>

#include <unseen.h>

#include "kernels.h"

namespace toy {

using phi::DenseTensor;

template <typename T, typename Context>
void DataKernel(const Context& ctx, const std::string& name, const phi::IntArray& shape, phi::DataType dtype,
                DenseTensor* out) {}

template <typename T, typename Context>
void MatmulKernel(const Context& ctx, const DenseTensor& x, const DenseTensor& y, bool flip_x, bool flip_y,
                  DenseTensor* out) {
  DenseTensor columns;
  phi::TransposeKernel<T, Context>(ctx, y, {1, 0}, &columns);
  const int64_t depth = y.dims()[0], width = y.dims()[1];
  T* data = ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < out->numel(); ++i) {
    data[i] = 0;
    for (int64_t k = 0; k < depth; ++k) {
      data[i] += x.data<T>()[i / width * depth + k] * columns.data<T>()[i % width * depth + k];
    }
  }
}

template <typename T, typename Context>
void AddKernel(const Context& ctx, const DenseTensor& x, const DenseTensor& y, DenseTensor* out) {
  T* data = ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < out->numel(); ++i) data[i] = x.data<T>()[i] + y.data<T>()[i % y.numel()];
}

template <typename T, typename Context>
void ReluKernel(const Context& ctx, const DenseTensor& x, DenseTensor* out) {
  T* data = ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < out->numel(); ++i) data[i] = std::max(x.data<T>()[i], T(0));
}

template <typename T, typename Context>
void ReluGradKernel(const Context& ctx, const DenseTensor& y, const DenseTensor& dy, DenseTensor* dx) {
  T* data = ctx.template Alloc<T>(dx);
  for (int64_t i = 0; i < dx->numel(); ++i) data[i] = y.data<T>()[i] > 0 ? dy.data<T>()[i] : 0;
}

}  // namespace toy

PD_REGISTER_KERNEL(data, CPU, ALL_LAYOUT, toy::DataKernel, float) {}
PD_REGISTER_KERNEL(matmul, CPU, ALL_LAYOUT, toy::MatmulKernel, float) {}
PD_REGISTER_KERNEL(add, CPU, ALL_LAYOUT, toy::AddKernel, float) {}
PD_REGISTER_KERNEL(relu, CPU, ALL_LAYOUT, toy::ReluKernel, float, double) {}
PD_REGISTER_KERNEL(relu_grad, CPU, ALL_LAYOUT, toy::ReluGradKernel, float, double) {}
