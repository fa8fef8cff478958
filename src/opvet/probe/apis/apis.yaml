# What is special about an API. A name stands for the function, its method and its in-place twin;
# a name with a dot is a full name; globs work in both. Calls are written as calls/notation.py describes.

# Left out of the inventory.
takes_no_tensor: >-
  iinfo finfo *_default_dtype *rng_state seed manual_seed in_dynamic_mode is_grad_enabled batch load
  set_printoptions enable_static disable_static disable_signal_handler set_flags get_flags broadcast_shape
  broadcast_shapes check_shape *autocast* *_compat create_parameter create_tensor from_numpy from_dlpack
  flops inference read_file randperm fftfreq rfftfreq tril_indices triu_indices __init__ __new__ __init_subclass__ __subclasshook__

# Never called, by a case or by a call file.
not_probed:
  it reads or writes files, or wraps a model: save summary decode_jpeg
  it reads or writes files, talks to other processes, or runs a program: >-
    paddle._C_ops.*save* paddle._C_ops.*load* paddle._C_ops.read_file paddle._C_ops.print paddle._C_ops.c_*
    paddle._C_ops.*send paddle._C_ops.*send_[av]* paddle._C_ops.*recv_[av]* paddle._C_ops.p_recv paddle._C_ops.partial_[ar]*
    paddle._C_ops.all_* paddle._C_ops.reduce paddle._C_ops.reduce_ paddle._C_ops.reduce_scatter
    paddle._C_ops.broadcast paddle._C_ops.broadcast_ paddle._C_ops.barrier paddle._C_ops.global_* paddle._C_ops.mp_*
    paddle._C_ops.run_program paddle._C_ops.tensorrt_engine paddle._C_ops.ap_* paddle._C_ops.*parameter
    paddle._C_ops.reshard* paddle._C_ops.shard_tensor paddle._C_ops.dist_reshape paddle._C_ops.dtensor_* paddle._C_ops.*mesh_tensor*
    paddle._C_ops.sync_* paddle._C_ops.distributed_*
    paddle._C_ops.set_persistable_value paddle._C_ops.check_numerics paddle._C_ops.*check_model_nan_inf
  it belongs to autograd or takes a callback: >-
    grad backward gradient clear_grad clear_gradient register_hook retain_grads apply requires_grad_
    detach_ reconstruct_from_
  it describes storage, not values: >-
    data_ptr element_size get_strides stride is_contiguous is_dense is_dist is_selected_rows is_sparse*
    get_device get_tensor value __reduce_ex__ __deepcopy__ __hash__ __str__ __repr__ __format__ __tvm_ffi_env_stream__
  it describes a sparse, string or selected-rows tensor: >-
    cols crows rows nnz dense_dim sparse_dim is_coalesced get_map_tensor get_selected_rows set_string_list set_vocab set_tensor is_same_shape
  it writes into its second argument, which the checks do not expect: where_
  it hands memory to another library or device: to_dlpack __dlpack__ __dlpack_device__ cuda pin_memory

properties: paddle.Tensor.T paddle.Tensor.mT
# A call file may name their operators, which a sweep leaves to the public APIs.
replayable_modules: paddle._C_ops

# The APIs to which a check does not apply.
spared:
  # They take raw offsets and strides into storage.
  invalid: as_strided set_ resize_
  # By design their backward is no derivative: it holds some value fixed, or passes the gradient through.
  gradient: SpectralNorm cvm check_finite_and_unscale update_loss_scaling paddle._C_ops.norm paddle._C_ops.fake_*

# They change their first argument, with no underscore to say so.
in_place: __setitem__ increment set_value

# Their output shapes depend on the values, or give a 0 a meaning of its own, so no law predicts them.
shape_follows_values: sequence_mask one_hot reshape bincount unique unique_consecutive

# Floats would run, but mean something else.
integers_only: >-
  gcd lcm bincount sequence_mask one_hot shard_index gather_tree reindex_* sample_neighbors binomial
  bitwise_* __index__ __int__ __long__ class_center_sample

# Their examples pass indices out of range, or take seconds.
invalid_examples: hsigmoid_loss stft istft

# Paddle does not check that these inputs agree with the others, so no other shape is known to be valid.
fixed_shapes: boxes boxes_num fpn_rois rois_num gt_box gt_label img_size colptr row count neighbors

same_as_top_level: matmul diagonal sigmoid tanh

borrows:
  __abs__: paddle.abs
  __neg__: paddle.neg
  __pos__: paddle.neg
  __invert__: paddle.bitwise_not
  __add__: paddle.add
  __radd__: paddle.add
  __iadd__: paddle.add
  __sub__: paddle.subtract
  __rsub__: paddle.subtract
  __mul__: paddle.multiply
  __rmul__: paddle.multiply
  __div__: paddle.divide
  __rdiv__: paddle.divide
  __truediv__: paddle.divide
  __rtruediv__: paddle.divide
  __floordiv__: paddle.floor_divide
  __rfloordiv__: paddle.floor_divide
  __mod__: paddle.remainder
  __rmod__: paddle.remainder
  __pow__: paddle.pow
  __rpow__: paddle.pow
  __matmul__: paddle.matmul
  __rmatmul__: paddle.matmul
  __and__: paddle.bitwise_and
  __rand__: paddle.bitwise_and
  __or__: paddle.bitwise_or
  __ror__: paddle.bitwise_or
  __xor__: paddle.bitwise_xor
  __rxor__: paddle.bitwise_xor
  __lshift__: paddle.bitwise_left_shift
  __rlshift__: paddle.bitwise_left_shift
  __rshift__: paddle.bitwise_right_shift
  __rrshift__: paddle.bitwise_right_shift
  __eq__: paddle.equal
  __ne__: paddle.not_equal
  __lt__: paddle.less_than
  __le__: paddle.less_equal
  __gt__: paddle.greater_than
  __ge__: paddle.greater_equal
  true_divide: paddle.divide
  # Methods of one tensor and nothing else.
  T: paddle.t
  mT: paddle.t
  __array__: paddle.t
  view_as_complex: paddle.as_complex
  view_as_real: paddle.as_real
  __len__: paddle.t
  bfloat16: paddle.t
  bool: paddle.t
  byte: paddle.t
  cdouble: paddle.t
  cfloat: paddle.t
  char: paddle.t
  complex64: paddle.t
  complex128: paddle.t
  contiguous: paddle.t
  cpu: paddle.t
  detach: paddle.t
  dim: paddle.t
  double: paddle.t
  float: paddle.t
  float16: paddle.t
  float32: paddle.t
  float64: paddle.t
  half: paddle.t
  int: paddle.t
  int8: paddle.t
  int16: paddle.t
  int32: paddle.t
  int64: paddle.t
  long: paddle.t
  ndimension: paddle.t
  numpy: paddle.t
  short: paddle.t
  uint8: paddle.t

# Candidates that NumPy names otherwise.
numpy:
  bmm: matmul
  mm: matmul
  mv: matmul
  chunk: array_split
  concat: concatenate
  expand: broadcast_to
  gather: take
  greater_than: greater
  index_select: take
  inverse: linalg.inv
  less_than: less
  neg: negative
  repeat_interleave: repeat
  tensor_split: array_split
  unsqueeze: expand_dims
  # From an empty input, NumPy's own result is uninitialised memory.
  hfft: ""
  irfft: ""
  irfft2: ""
  irfftn: ""

# Values to try, by parameter name. Booleans and Literal annotations need no entry.
options:
  "*":
    axis: [0, 1, -1, null, [0, 1]]
    dim: [0, 1, -1]
    axes: [[0, 1], [1, 0]]
    axis1: [1]
    axis2: [-1]
    start_axis: [1]
    offset: [1, -1]
    diagonal: [1, -1]
    dtype: [float64]
    p: [1, 3, 0, .inf, -.inf, fro, nuc]
    k: [1, 2]
    n: [2, 5]
    alpha: [0.5]
    beta: [0.5, 2.0]
    bias: []
    min: [0.2]
    max: [0.7]
    threshold: [0.3]
    margin: [0.5]
    delta: [0.3]
    eps: [0.01]
    decimals: [1]
    label_smoothing: [0.1]
    ignore_index: [1]
    padding_idx: [1]
    reduction: [none, sum]
    reduce: [add, mul, mean, amax, amin]
    reduce_op: [mean, max, min]
    message_op: [mul, div]
    norm: [ortho, forward]
    mode: [reflect, replicate, circular, min, nearest, bilinear, bicubic, area, complete, r, wrap, clip]
    padding_mode: [border, reflection]
    interpolation: [lower, midpoint]
    rounding_mode: [floor, trunc]
    align_mode: [1]
    stride: [1, 2]
    padding: [1, SAME]
    dilation: [2]
    strides: [2]
    paddings: [1]
    dilations: [2]
    divisor_override: [3]
    UPLO: [U]
  "*dropout*": {p: [0.25]}
  "as_strided strided_slice slice_scatter": {offset: [], stride: [], strides: [], axes: []}
  slice: {axes: []}
  "max_unpool* *fold deform_conv2d": {stride: [], padding: []}
  "prior_box": {offset: []}
  cast: {dtype: [float64, int32]}
  renorm: {p: [1, 3]}
  "eye": {n: []}
  "transpose permute": {axis: []}
  "matrix_power": {n: [0, 3, -1, -2]}
  "SimpleRNN LSTM GRU": {num_layers: [2], direction: [bidirect], activation: [relu], proj_size: [2]}
  paddle.optimizer.*: {weight_decay: [0.1], momentum: [0.5], beta1: [0.5], beta2: [0.9], rho: [0.5], epsilon: [0.01], initial_accumulator_value: [0.5]}
  "conv[123]d*": {groups: [2], output_padding: [1]}
  "*stft": {win_length: [5], pad_mode: [constant]}

# Preconditions, by parameter name. "constant" keeps the example's values and takes no gradient.
forms:
  "*":
    label: constant
    labels: constant
    running_mean: constant
    running_var: constant
    boxes: constant
    fpn_rois: constant
    gt_box: constant
    fweights: constant
    sorted_sequence: sorted
  "cholesky eigh eigvalsh matrix_rank": {x: positive-definite}
  "inv inverse det slogdet solve matrix_power cond lu triangular_solve cholesky_inverse": {x: invertible}
  "cross_entropy softmax_with_cross_entropy": {label: probabilities}
  cholesky_solve: {y: invertible}
  lu_solve: {lu: invertible}
  "binomial": {count: constant}

# Outputs that are defined only up to a sign or a phase. Their magnitudes are judged.
arbitrary_phase:
  eig eigh: [1]
  svd svd_lowrank pca_lowrank: [0, 2]

# Faults that are none. A waiver names how each fault's wording begins; the rest of the case is still judged, and
# a death or an error is never waived. `inputs` narrows it to those inputs' values or gradients. `when` narrows it
# by the call's keywords, or by `repeated_indices`, `zeros`, `viewed`, `grows`, `non_finite` or `dynamic`.
waivers:
  - apis: cholesky_solve
    checks: gradient peer special
    faults: [gives a wrong gradient]
    inputs: y
    reason: the factor's gradient holds only along triangular matrices
  - apis: ctc_loss
    checks: gradient
    faults: [gives a wrong gradient]
    when: {norm_by_times: [true]}
    reason: this option rescales the gradient by design
  - apis: embedding
    checks: gradient
    faults: [gives a wrong gradient]
    when: {scale_grad_by_freq: [true]}
    reason: this option rescales the gradient by design
  - apis: gumbel_softmax
    checks: gradient
    faults: [gives a wrong gradient]
    when: {hard: [true]}
    reason: it passes the gradient straight through by design
  - apis: cross_entropy softmax_with_cross_entropy
    checks: gradient composite amp
    faults: [gives a wrong gradient, gives a gradient far]
    when: {soft_label: [true], axis: [0]}
    reason: soft labels must sum to 1 along the axis
  - apis: scatter
    checks: gradient composite
    faults: [gives a wrong gradient, gives a wrong result]
    when: {repeated_indices: [true], overwrite: [true, null]}
    reason: it does not say which of two writes to one place wins
  - apis: to_sparse_coo to_sparse_csr
    checks: gradient
    faults: [gives a wrong gradient]
    when: {zeros: [true]}
    reason: a zero is not stored, and so gets no gradient
  - apis: gammainc gammaincc paddle.distribution.*
    checks: gradient
    faults: [gives a wrong gradient]
    when: {zeros: [true]}
    reason: zero is outside its domain
  - apis: batch_norm instance_norm
    checks: inplace
    faults: [changes its input]
    inputs: running_mean running_var
    reason: it updates its running statistics by design
  - apis: copy_ set_value set_ resize_
    checks: gradient empty second-gradient static
    faults: [gives a wrong gradient, gives no gradient, gives a misshapen, gives a gradient that, gives a wrong second]
    reason: it replaces storage, outside autograd by design
  - apis: bernoulli
    checks: inplace
    faults: [differs from its twin]
    reason: the in-place form draws with one probability, and the other with those in its input
  - apis: set_
    checks: inplace
    faults: [leaves wrong values in the viewed tensor]
    reason: it points its target at other storage, and writes nothing
  - apis: empty empty_like new_empty
    checks: empty strided composite amp large-tensor invalid special static inference peer
    faults: [returns uninitialised memory, gives a wrong result, gives a result far, gives another result]
    reason: its values are undefined by design
  - apis: resize_
    checks: empty strided inplace
    faults: [returns uninitialised memory, gives a wrong result]
    when: {grows: [true]}
    reason: its new elements are undefined by design
  - apis: as_strided set_
    checks: strided inplace replay
    faults: [gives a wrong result, gives a wrong gradient]
    when: {viewed: [true]}
    reason: it reads storage by design, so a view means something else
  - apis: eig eigvals
    checks: special peer
    faults: [gives a wrong result, gives another result]
    reason: its eigenvalues come in no set order
  - apis: paddle.unique
    checks: peer
    faults: [gives another shape]
    reason: without an axis it flattens its input, and so the inverse
  - apis: heaviside
    checks: special
    faults: [gives a wrong result]
    when: {non_finite: [true]}
    reason: a step may take NaN as negative, as PyTorch's does
  - apis: quantile nanquantile
    checks: special
    faults: [gives a wrong result]
    when: {non_finite: [true]}
    reason: interpolating towards an infinity has no one answer
  - apis: sparse_coo_tensor sparse_csr_tensor
    checks: invalid
    faults: [gives a negative size]
    reason: it only keeps the shape that it is given
  - apis: type_as
    checks: special
    faults: [gives a wrong result]
    reason: it takes the other tensor's dtype by design
  - apis: squeeze
    checks: static
    faults: [declares a wrong shape]
    when: {dynamic: [true]}
    reason: a program cannot know whether a dynamic size is 1
  - apis: batch_norm
    checks: inference
    faults: [gives a wrong result]
    when: {training: [true]}
    reason: a saved model uses the running statistics by design

# What the examples miss.
calls:
  - float32[4, 5][1]
  - float32[4, 5][1:3]
  - float32[4, 5][::2, 1::2]
  - float32[4, 5][::-1, 3:0:-2]
  - float32[4, 5][2:2]
  - float32[4, 5][..., None, -1]
  - float32[4, 5][[0, 2, 2]]
  - float32[4, 5][:, [0, 2]]
  - float32[4, 5][[0, 2], [1, 3]]
  - float32[4, 5][int64([0, 2, 1])]
  - float32[4, 5][1:, int64([0, 2, 1])]
  - float32[4][[0, 2]]
  - float32[4, 5][bool([1, 0, 1, 1])]
  - float32[2, 3][bool([[1, 0, 1], [0, 1, 1]])]
  - float32[4, 5][:] = float32[5]
  - float32[4, 5][1] = float32[5]
  - float32[4, 5][1:3] = float32[2, 5]
  - float32[4, 5][1:3] = 2.5
  - float32[4, 5][2:2] = float32[5]
  - float32[4, 5][::2, 1::2] = float32[2, 2]
  - float32[4, 5][::-1, 3:0:-2] = float32[4, 1]
  - float32[4, 5][..., None, -1] = float32[()]
  - float32[4, 5][[0, 2]] = float32[2, 5]
  - float32[4, 5][:, [0, 2]] = 2.5
  - float32[4, 5][int64([0, 2, 1])] = float32[5]
  - float32[4, 5][bool([1, 0, 1, 1])] = float32[5]
  - float32[2, 3][bool([[1, 0, 1], [0, 1, 1]])] = 2.5
  - paddle.Tensor.__bool__(float32[1])
  - paddle.Tensor.__complex__(float32[()])
  - paddle.Tensor.__float__(float32[()])
  - paddle.Tensor.__index__(int64(3))
  - paddle.Tensor.__int__(int64(3))
  - paddle.Tensor.__long__(int64(3))
  - paddle.Tensor.__rand__(int64[2, 3](0, 7), 5)
  - paddle.Tensor.__ror__(int64[2, 3](0, 7), 5)
  - paddle.Tensor.__rxor__(int64[2, 3](0, 7), 5)
  - paddle.Tensor.type_as(float32[2, 3], float64[2])
  - paddle.shape(float32[2, 3])
  - paddle.scatter(float32[4, 2], int64([2, 0, 3]), float32[3, 2])
  - paddle.where(bool[2, 3], float32[2, 3], float32[2, 3])
  - paddle.logical_and(bool[2, 3], bool[2, 3])
  - paddle.logical_or(bool[2, 3], bool[2, 3])
  - paddle.logical_xor(bool[2, 3], bool[2, 3])
  - paddle.fft.fftshift(float32[3, 4], [0, 1])
  - paddle.fft.ifftshift(float32[3, 4], [0, 1])
  - paddle.fft.ihfftn(float32[3, 4])
  - F.avg_pool1d(float32[2, 2, 6], 2)
  - F.lp_pool1d(float32[2, 2, 6](0.1, 1), 2.0, 2)
  - F.conv1d_transpose(float32[2, 3, 5], float32[3, 4, 2], float32[4])
  - F.embedding(int64([[3, 1], [0, 3]]), float32[5, 3])
  - F.label_smooth(float32[2, 3](0, 1))
  - F.mse_loss(float32[2, 3], float32[2, 3])
  - F.rnnt_loss(float32[1, 2, 3, 5], int32([[1, 2]]), int32([2]), int32([2]))
  - F.upsample(float32[2, 2, 3, 4], [5, 6])
  - paddle.Tensor.__nonzero__(float32[1])
  - paddle.Tensor.__rmatmul__(float32[3, 4], float32[2, 3])
  - paddle.Tensor.item(float32[2, 3], 4)
  - paddle.Tensor.copy_(float32[2, 3], float32[2, 3], True)
  - paddle.Tensor.set_value(float32[2, 3], float32[2, 3])
  - paddle.Tensor.astype(float32[2, 3], "float64")
  - paddle.Tensor.to(float32[2, 3], "float64")
  - paddle.to_tensor(float32[2, 3])
  - paddle.as_tensor(float32[2, 3])
  - paddle.asarray(float32[2, 3])
  - paddle.unfold(float32[2, 6], 1, 3, 1)
  - paddle.matmul(float32[2, 3, 4], float32[2, 4, 5])
  - paddle.matmul(float32[2, 3, 1], float32[2, 1, 5])
  - paddle.matmul(float32[4], float32[2, 4, 5])
  - paddle.matmul(float32[2, 3, 4], float32[4])
  - paddle.matmul(float32[2, 1, 3, 4], float32[5, 4, 2])
  - paddle.matmul(float32[2, 3, 4], float32[5, 1, 4, 2])
  - paddle.pow(float32[2, 3](0.5, 2), float32[2, 3](0.5, 3))
  - paddle.strided_slice(float32[4, 5], [0, 1], [0, 4], [4, 0], [2, -2])
  - paddle.linalg.qr(float32[3, 3])
  - paddle.linalg.svd(float32[3, 3])
  - F.gelu(float32[2, 3](-2, 2))
  - F.softplus(float32[2, 3](-2, 2))
  - F.grid_sample(float32[2, 2, 3, 4], float32[2, 3, 2, 2](-1.2, 1.2))
  - F.rms_norm(float32[2, 3, 4], [4], float32[4])
  - F.layer_norm(float32[2, 3, 4], [4], float32[4], float32[4])
  - F.group_norm(float32[2, 4, 2, 3], 2, 1e-05, float32[4], float32[4])
  - F.instance_norm(float32[2, 4, 2, 3], weight=float32[4], bias=float32[4])
  - F.conv1d(float32[2, 3, 6], float32[4, 3, 2], float32[4])
  - F.conv2d(float32[2, 4, 5, 6], float32[4, 1, 3, 3], float32[4], groups=4)
  - F.conv2d_transpose(float32[2, 4, 3, 5], float32[4, 1, 3, 3], float32[4], groups=4)
  - F.cross_entropy(float32[4, 3], int64([0, 2, 1, 1]), float32[3](0.5, 1))
  - F.nll_loss(float32[4, 3](-2, 0), int64([0, 2, 1, 1]), float32[3](0.5, 1))
  - F.hsigmoid_loss(float32[4, 3], int64([0, 1, 4, 2]), 5, float32[4, 3], float32[4, 1])
  - F.scaled_dot_product_attention(float32[1, 3, 2, 4], float32[1, 3, 2, 4], float32[1, 3, 2, 4])
  - paddle.vision.ops.roi_align(float32[1, 2, 5, 6], float32([[0.5, 1, 4, 3.5]]), int32([1]), 2)
  - paddle.vision.ops.psroi_pool(float32[1, 8, 5, 6], float32([[0.5, 1, 4, 3.5]]), int32([1]), 2)
  - paddle.vision.ops.deform_conv2d(float32[2, 2, 4, 5], float32[2, 8, 3, 4], float32[3, 2, 2, 2], mask=float32[2, 4, 3, 4](0, 1))
  - F.interpolate(float32[2, 2, 4], [7], mode="linear", data_format="NCW")
  - F.interpolate(float32[1, 2, 2, 3, 4], [3, 4, 5], mode="trilinear", data_format="NCDHW")
  - F.interpolate(float32[2, 2, 4, 6], [3, 4], mode="bilinear", antialias=True)
  - paddle.linalg.matrix_rank(float32[3, 3], {tol,atol}=float32([0.5]))
  - paddle.incubate.identity_loss(float32[2, 3], "mean")
  - paddle.incubate.nn.functional.fused_layer_norm(float32[2, 8], float32[8], float32[8], 1e-05, begin_norm_axis=1)
  - paddle.incubate.nn.functional.fused_rms_norm(float32[2, 8], float32[8], float32[8], 1e-05, 1)
  - paddle.compat.nn.functional.scaled_dot_product_attention(float32[1, 2, 3, 4], float32[1, 2, 3, 4], float32[1, 2, 3, 4])
  - paddle.nn.quant.weight_quantize(float32[64, 32], arch=80)
  - paddle.vision.ops.generate_proposals(float32[1, 2, 2, 3](0, 1), float32[1, 8, 2, 3], float32([[40, 60]]), float32[2, 3, 2, 4](1, 30), float32[2, 3, 2, 4](0.5, 1))
  - paddle.signal.stft(float32[2, 24], 8, 4)
  - paddle.signal.istft(complex64[2, 5, 4], 8, 4)
  - paddle.geometric.sample_neighbors(int64([1, 2, 0, 1]), int64([0, 2, 3, 4]), int64([0, 2]))
