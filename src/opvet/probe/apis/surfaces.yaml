# The APIs whose cases come from here alone, since their docstrings hold no call that opvet can record.
# Calls are written as calls/notation.py describes. `{a,b}` gives one call for each word.

# `checks` are those that apply; the others would only meet a constructor's faults again under each API.
# With `resizes: false`, the sizes of the inputs are tied to each other or to their values.
surfaces:
  - apis: paddle.sparse.* paddle.Tensor.to_dense paddle.Tensor.to_sparse_* paddle.Tensor.coalesce paddle.Tensor.values paddle.Tensor.indices
    checks: grad-dtype gradient invalid peer
    resizes: false
  - apis: paddle.nn.[A-Z]*
    checks: empty strided unused-output grad-dtype gradient invalid special peer
    dtypes: float32 float64
  - apis: paddle.optimizer.*
    checks: invalid peer
    dtypes: float32 float64
    resizes: false
  - apis: paddle.distribution.*
    checks: gradient peer
    dtypes: float32 float64
  - apis: paddle._C_ops.*
    checks: strided grad-dtype gradient static
    resizes: false

calls:
  # Sparse tensors.
  - paddle.Tensor.to_dense({coo,unsorted_coo,repeated_coo,csr}[3, 4])
  - paddle.Tensor.to_dense({coo,csr}[2, 3, 4])
  - paddle.Tensor.to_sparse_csr({coo,unsorted_coo,repeated_coo,float32}[3, 4])
  - paddle.Tensor.to_sparse_csr({coo,float32}[2, 3, 4])
  - paddle.Tensor.to_sparse_coo({csr,float32}[3, 4], 2)
  - paddle.Tensor.to_sparse_coo(float32[2, 3, 4], 2)
  - paddle.Tensor.values({coo,csr}[3, 4])
  - paddle.Tensor.indices(coo[3, 4])
  - paddle.{sparse,Tensor}.coalesce({unsorted_coo,repeated_coo}[3, 4])
  - paddle.sparse.{sin,tan,asin,atan,sinh,tanh,asinh,atanh,sqrt,square,log1p,abs,neg,deg2rad,rad2deg,expm1,isnan}({coo,csr}[3, 4])
  - paddle.sparse.nn.functional.{relu,relu6,leaky_relu,softmax}({coo,csr}[3, 4])
  - paddle.sparse.pow({coo,csr}[3, 4], 3.0)
  - paddle.sparse.cast({coo,csr}[3, 4], value_dtype="float64")
  - paddle.sparse.{add,subtract,multiply,divide}(coo[3, 4], {coo,unsorted_coo}[3, 4])
  - paddle.sparse.{add,subtract,multiply,divide}(csr[3, 4], csr[3, 4])
  - paddle.sparse.add(coo[3, 4], float32[3, 4])
  - paddle.sparse.{multiply,divide}({coo,csr}[3, 4], 2.5)
  - paddle.sparse.transpose({coo,unsorted_coo,csr}[3, 4], [1, 0])
  - paddle.sparse.transpose({coo,csr}[2, 3, 4], [0, 2, 1])
  - paddle.sparse.sum({coo,unsorted_coo,csr}[3, 4])
  - paddle.sparse.sum({coo,csr}[2, 3, 4], axis=-1, keepdim=True)
  - paddle.sparse.reshape({coo,unsorted_coo,csr}[3, 4], [2, 6])
  - paddle.sparse.slice({coo,unsorted_coo,csr}[3, 4], [0, 1], [1, 0], [3, -1])
  - paddle.sparse.slice({coo,csr}[2, 3, 4], [0, 2], [1, 1], [2, 4])
  - paddle.sparse.mask_as(float32[3, 4], {coo,csr}[3, 4])
  - paddle.sparse.matmul({coo,csr}[3, 4], float32[4, 2])
  - paddle.sparse.mv({coo,csr}[3, 4], float32[4])
  - paddle.sparse.addmm(float32[3, 2], {coo,csr}[3, 4], float32[4, 2])
  - paddle.sparse.masked_matmul(float32[3, 2], float32[2, 4], csr[3, 4])
  - paddle.sparse.nn.functional.{conv3d,subm_conv3d}(feature_coo[1, 3, 3, 4, 2], float32[3, 3, 3, 2, 3], padding=1)
  - paddle.sparse.nn.functional.{conv2d,subm_conv2d}(feature_coo[1, 3, 4, 2], float32[3, 3, 2, 3], padding=1)
  - paddle.sparse.nn.functional.max_pool3d(feature_coo[1, 3, 3, 4, 2], 2, stride=1)
  - paddle.sparse.nn.BatchNorm(feature_coo[1, 3, 3, 4, 2], num_features=2)

  - paddle.sparse.sparse_coo_tensor(int64([[0, 2, 1], [3, 0, 1]]), float32[3], [3, 4])
  - paddle.sparse.sparse_csr_tensor(int64([0, 1, 1, 3]), int64([3, 0, 1]), float32[3], [3, 4])

  # Layers with kernels of their own, and the cells that do the same in Python.
  - paddle.nn.{SimpleRNN,LSTM,GRU}(float32[2, 4, 3], input_size=3, hidden_size=5)
  - paddle.nn.{SimpleRNN,LSTM,GRU}(float32[2, 4, 3], None, int64([4, 2]), input_size=3, hidden_size=5)
  - paddle.nn.{SimpleRNN,GRU}(float32[2, 4, 3], float32[1, 2, 5], input_size=3, hidden_size=5)
  - paddle.nn.LSTM(float32[2, 4, 3], (float32[1, 2, 5], float32[1, 2, 5]), input_size=3, hidden_size=5)
  - paddle.nn.{SimpleRNNCell,GRUCell}(float32[2, 3], float32[2, 5], input_size=3, hidden_size=5)
  - paddle.nn.LSTMCell(float32[2, 3], (float32[2, 5], float32[2, 5]), input_size=3, hidden_size=5)
  - paddle.nn.SpectralNorm(float32[3, 4], weight_shape=[3, 4], power_iters=30)
  - paddle.nn.BatchNorm(float32[2, 3, 2, 4], num_channels=3)

  # Every row is looked up, so that skipping the others changes nothing, and one of them twice.
  - paddle.optimizer.{SGD,Momentum,Adam,AdamW,Adamax,Adagrad,Adadelta,RMSProp,NAdam,RAdam,Rprop,ASGD,Lamb}(float32[3, 2], int64([2, 0, 1, 2]), learning_rate=0.05, sparse={False,True})

  # Distributions.
  - paddle.distribution.{Normal,Laplace,Cauchy,Gumbel,LogNormal}(float32[3], float32[3](0.5, 2)).{log_prob,prob,cdf,icdf}(float32[3](0.1, 0.9))
  - paddle.distribution.{Normal,LogNormal}(float32[3], float32[3](0.5, 2)).probs(float32[3](0.1, 0.9))
  - paddle.distribution.{Beta,Gamma}(float32[3](0.5, 3), float32[3](0.5, 3)).{log_prob,prob}(float32[3](0.1, 0.9))
  - paddle.distribution.{Exponential,Chi2,ContinuousBernoulli}(float32[3](0.1, 0.9)).{log_prob,prob,cdf,icdf}(float32[3](0.1, 0.9))
  - paddle.distribution.{Bernoulli,Poisson}(float32[3](0.1, 0.9)).{log_prob,prob}(float32([0, 1, 1]))
  - paddle.distribution.Geometric(float32[3](0.1, 0.9)).{log_pmf,pmf}(float32([0, 1, 3]))
  - paddle.distribution.Uniform(float32[3](-2, -1), float32[3](1, 2)).{log_prob,probs}(float32[3])
  - paddle.distribution.StudentT(float32[3](3, 6), float32[3], float32[3](0.5, 2)).{log_prob,prob}(float32[3])
  - paddle.distribution.Dirichlet(float32[3](0.5, 3)).{log_prob,prob}(float32([0.125, 0.25, 0.625]))
  - paddle.distribution.Binomial(7, float32[3](0.1, 0.9)).{log_prob,prob}(float32([0, 3, 7]))
  - paddle.distribution.Multinomial(4, float32([0.125, 0.25, 0.625])).{log_prob,prob}(float32([1, 0, 3]))
  - paddle.distribution.{Normal,Laplace,Gumbel,LogNormal}(float32[3], float32[3](0.5, 2)).{entropy,mean,variance}()
  - paddle.distribution.Cauchy(float32[3], float32[3](0.5, 2)).entropy()
  - paddle.distribution.{Beta,Gamma}(float32[3](0.5, 3), float32[3](0.5, 3)).{entropy,mean,variance}()
  - paddle.distribution.{Exponential,Chi2,ContinuousBernoulli,Bernoulli,Geometric,Poisson,Dirichlet}(float32[3](0.1, 0.9)).{entropy,mean,variance}()
  - paddle.distribution.Uniform(float32[3](-2, -1), float32[3](1, 2)).entropy()
  - paddle.distribution.StudentT(float32[3](3, 6), float32[3], float32[3](0.5, 2)).{entropy,mean,variance}()
  - paddle.distribution.Binomial(7, float32[3](0.1, 0.9)).{entropy,mean,variance}()
  - paddle.distribution.Dirichlet(float32[3](0.5, 3)).sample([2])
  # `same` stands for the class that the call starts with.
  - paddle.distribution.{Normal,Laplace,Cauchy,LogNormal,Gamma}(float32[3](0.5, 2), float32[3](0.5, 2)).kl_divergence(same(float32[3](0.5, 2), float32[3](0.5, 2)))
  - paddle.distribution.{Exponential,ContinuousBernoulli,Bernoulli,Geometric,Poisson}(float32[3](0.1, 0.9)).kl_divergence(same(float32[3](0.1, 0.9)))

  # Kernels that no public eager API launches: those of AMP, clipping, quantisation, detection and older models.
  - paddle._C_ops.{l1_norm,squared_l2_norm,mean_all,rint,share_data}(float32[3, 4](-3, 3))
  - paddle._C_ops.standard_gamma(float32[3, 4](1, 3))
  - paddle._C_ops.shape(float32[3, 4])
  - paddle._C_ops.{var,std}(float32[3, 4], [1], False, True, 1.0)
  - paddle._C_ops.nansum(float32[3, 4], [1], None, False)
  - paddle._C_ops.linear_v2(float32[2, 3], float32[3, 4], float32[4], False)
  - paddle._C_ops.index_select_strided(float32[3, 4], 1, 0)
  - paddle._C_ops.view_slice(float32[6], 1, 4)
  - paddle._C_ops.npu_identity(float32[3, 4], -1)
  - paddle._C_ops.empty_like(float32[3, 4], paddle.float32, paddle.framework._current_expected_place())
  - paddle._C_ops.auc(float32[4, 2](0, 1), int64([[0], [1], [1], [0]]), int64([[0, 0, 0, 0]]), int64([[0, 0, 0, 0]]), None, "ROC", 3, 0)
  - paddle._C_ops.clip_by_norm(float32[3, 4], 0.5)
  - paddle._C_ops.soft_relu(float32[3, 4](-3, 3), 2.0)
  - paddle._C_ops.norm(float32[3, 4], 1, 1e-10, False)
  - paddle._C_ops.reverse(float32[3, 4], [1])
  - paddle._C_ops.lrn(float32[2, 5, 2, 3], 3, 2.0, 0.5, 0.75, "NCHW")
  - paddle._C_ops.affine_channel(float32[2, 3, 2, 4], float32[3], float32[3], "NCHW")
  - paddle._C_ops.shuffle_channel(float32[2, 4, 2, 3], 2)
  - paddle._C_ops.add_position_encoding(float32[2, 3, 4], 0.5, 2.0)
  - paddle._C_ops.hinge_loss(float32[4, 1], float32([[0], [1], [1], [0]]))
  - paddle._C_ops.sigmoid_cross_entropy_with_logits(float32[2, 2], float32([[0, 1], [1, 0]]), None, False, -100)
  - paddle._C_ops.{partial_concat,partial_sum}([float32[2, 5], float32[2, 5]], 1, 3)
  - paddle._C_ops.legacy_matmul(float32[2, 3], float32[3, 4], False, False, 0.5)
  - paddle._C_ops.row_conv(float32[2, 4, 3], float32[2, 3])
  - paddle._C_ops.gru_unit(float32[2, 9], float32[2, 3], float32[3, 9], float32[1, 9], 2, 1, False)
  - paddle._C_ops.im2sequence(float32[2, 2, 3, 4], None, [2, 2], [1, 1], [0, 0, 0, 0], [1, 1])
  - paddle._C_ops.cvm(float32[3, 4](1, 2), float32([[1, 1], [1, 0], [2, 1]]), True)
  - paddle._C_ops.stft(float32[2, 16], float32[8], 8, 4, False, True)
  - paddle._C_ops.fused_elemwise_activation(float32[2, 3], float32[2, 3], ["elementwise_add", "relu"], -1, 0.0, True)
  - paddle._C_ops.full_batch_size_like(float32[2, 3], [-1, 4], paddle.float32, 1.5, 0, 0, paddle.framework._current_expected_place())
  - paddle._C_ops.uniform_random_batch_size_like(float32[2, 3], [-1, 4], 0, 0, -1.0, 1.0, 0, 0, 0, 1.0, paddle.float32)
  - paddle._C_ops.check_finite_and_unscale_([float32[2, 3], float32[4]], float32([4]))
  - paddle._C_ops.update_loss_scaling_([float32[2, 3]], bool([1]), float32([8]), int32([2]), int32([1]), 3, 2, 2.0, 0.5, False)
  - paddle._C_ops.decayed_adagrad(float32[2, 3], float32[2, 3], float32[2, 3](0.5, 1), float32([0.1]), 0.9, 1e-6)
  - paddle._C_ops.dpsgd(float32[2, 3], float32[2, 3], float32([0.1]), 10.0, 16.0, 1.0, 7)
  - paddle._C_ops.ftrl(float32[2, 3], float32[2, 3](0.5, 1), float32[2, 3], float32[2, 3], float32([0.1]), 0.1, 0.2, -0.5)
  - paddle._C_ops.{fake_quantize_abs_max,fake_quantize_dequantize_abs_max}(float32[3, 4], 8, 1)
  - paddle._C_ops.fake_channel_wise_quantize_abs_max(float32[3, 4], 8, 1, 0, False)
  - paddle._C_ops.fake_channel_wise_quantize_dequantize_abs_max(float32[3, 4], 8, 1, 0)
  - paddle._C_ops.fake_{quantize,quantize_dequantize}_moving_average_abs_max(float32[3, 4], float32([1]), float32([1]), float32([1]), 0.9, 8, False, 1)
  - paddle._C_ops.fake_quantize_range_abs_max(float32[3, 4], float32([1]), int64([0]), 4, 8, False, 1)
  - paddle._C_ops.fake_dequantize_max_abs(float32[3, 4](-99, 99), float32([2]), 127.0)
  - paddle._C_ops.fake_channel_wise_dequantize_max_abs(float32[3, 4](-99, 99), [float32[3](1, 2)], [8], 0, 1)
  - paddle._C_ops.dequantize_abs_max(int8[3, 4](-99, 99), float32([2]), 127.0)
  - paddle._C_ops.dequantize_log(int8[3, 4](-99, 99), float32[128])
  - paddle._C_ops.bipartite_match(float32[3, 4](0, 1), "bipartite", 0.5)
  - paddle._C_ops.multiclass_nms3(float32([[[0, 0, 2, 2], [1, 1, 3, 3], [0, 0, 2, 3]]]), float32[1, 2, 3](0, 1), None, 0.1, 3, 3, 0.3, True, 1.0, -1)
  - paddle._C_ops.crf_decoding(float32[2, 4, 3], float32[5, 3], None, int64([4, 2]))
  - paddle._C_ops.ctc_align(int32([[1, 1, 0, 2], [2, 0, 2, 2]]), int32([[4], [3]]), 0, True, 0)
  - paddle._C_ops.edit_distance(int64([[1, 2, 3], [4, 5, 6]]), int64([[1, 3], [4, 4]]), int64([3, 2]), int64([2, 2]), False)

# What the predictor's fusion passes match. Each head is followed by each tail of its group, in place of `x`.
chains:
  - heads:
      - F.conv2d(float32[2, 4, 5, 6], float32[4, 4, 3, 3], padding=1)
      - F.conv2d(float32[2, 4, 5, 6], float32[4, 4, 3, 3], float32[4], padding=1)
      - F.conv2d(float32[2, 4, 5, 6], float32[4, 1, 3, 3], float32[4], padding=1, groups=4)
      - F.conv2d(float32[2, 4, 5, 6], float32[6, 6, 3, 3], float32[6], padding=1, data_format="NHWC")
      - F.conv2d_transpose(float32[2, 4, 5, 6], float32[4, 4, 3, 3], float32[4], padding=1)
      - paddle.matmul(float32[2, 4, 5, 3], float32[3, 6])
      - F.linear(float32[2, 4, 5, 3], float32[3, 6], float32[6])
      - paddle.{add,multiply}(float32[2, 4, 5, 6], float32[5, 6])
      - F.softplus(float32[2, 4, 5, 6])
      - F.batch_norm(float32[2, 4, 5, 6], float32[4], float32[4](0.5, 2), float32[4], float32[4])
    tails:
      - F.{relu,relu6,gelu,sigmoid,tanh,hardswish,hardsigmoid,swish,mish}(x)
      - F.gelu(x, approximate=True)
      - F.leaky_relu(x, 0.2)
      - paddle.abs(x)
      - paddle.clip(x, -0.25, 0.5)
      - paddle.scale(x, 1.5, 0.25)
      - paddle.add(x, {float32[6],float32[4, 1, 1],float32[2, 4, 5, 6]})
      - F.batch_norm(x, float32[4], float32[4](0.5, 2), float32[4], float32[4])
      - F.batch_norm(x, float32[6], float32[6](0.5, 2), float32[6], float32[6], data_format="NHWC")
      - paddle.reshape(paddle.transpose(x, [0, 2, 1, 3]), [2, 5, 24])
      - paddle.unsqueeze(x, 1)
  - heads:
      - paddle.matmul(float32[4, 3], float32[3, 6])
      - paddle.matmul(paddle.scale(float32[4, 3], 1.5, 0.25), float32[6, 3], transpose_y=True)
      - F.linear(float32[4, 3], float32[3, 6], float32[6])
      - paddle.concat([F.relu(float32[4, 2]), float32[4, 4]], 1)
    tails:
      - paddle.add(x, {float32[6],float32[1, 6],float32[4, 1],float32[4, 6],float32[5, 4, 6]})
      - F.relu(paddle.add(x, float32[6]))
      - F.layer_norm(paddle.add(x, float32[4, 6]), [6], float32[6], float32[6])
      - F.softmax(paddle.scale(x, 0.5))
      - paddle.reshape(paddle.transpose(paddle.reshape(x, [4, 2, 3]), [0, 2, 1]), [4, 6])
  - heads:
      - paddle.transpose(paddle.reshape(float32[2, 4, 6], [2, 4, 2, 3]), [0, 2, 1, 3])
      - paddle.transpose(paddle.squeeze(float32[2, 4, 1, 2, 3], 2), [0, 2, 1, 3])
    tails:
      - paddle.matmul(x, {float32[3, 5],float32[2, 2, 3, 5]})
  - heads:
      - paddle.transpose(paddle.reshape(float32[2, 6, 4, 5], [2, 2, 3, 4, 5]), [0, 2, 1, 3, 4])
    tails:
      - paddle.reshape(x, [2, 6, 4, 5])
