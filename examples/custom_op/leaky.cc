// A leaky ReLU as a Paddle custom op.
#include <vector>

#include "paddle/extension.h"

using Tensors = std::vector<paddle::Tensor>;

// `values` where x is positive, and `values` times `slope` elsewhere.
Tensors Gate(const paddle::Tensor& x, const paddle::Tensor& values, float slope) {
  paddle::Tensor out = paddle::empty(x.shape(), x.dtype(), x.place());
  if (out.numel() == 0) return {out};
  PD_DISPATCH_FLOATING_TYPES(x.dtype(), "leaky", ([&] {
    const data_t* gate = x.data<data_t>();
    const data_t* in = values.data<data_t>();
    data_t* result = out.data<data_t>();
    for (int64_t i = 0; i < out.numel(); ++i) result[i] = gate[i] > 0 ? in[i] : in[i] * slope;
  }));
  return {out};
}

Tensors Leaky(const paddle::Tensor& x, float slope) { return Gate(x, x, slope); }

PD_BUILD_OP(leaky).Inputs({"X"}).Outputs({"Out"}).Attrs({"slope: float"}).SetKernelFn(PD_KERNEL(Leaky));

PD_BUILD_GRAD_OP(leaky)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .Attrs({"slope: float"})
    .SetKernelFn(PD_KERNEL(Gate));
