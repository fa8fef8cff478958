# Valid values for the tensors of a recorded call, which keeps only their shapes and dtypes.
#
#   names(leading parameters): {parameter: constraint operand...}
#
# A name covers the function, its method and its in-place twin, in any module. `axis=0` gives a default.
# The constraints are the functions of constraints.py. An operand is a number, a 'word', an argument (`x`),
# or one of an argument's sizes (`x.0`, `x.axis`, `x.size`). A rule applies only where the argument is, or
# holds, a tensor. Without one, reals come from -1 to 1 and integers from 1 to 5.

# Attributes passed as tensors. These rules hold for every API, before its own.
"*(x, y)":
  axis: axes
  axes: axes
  starts: equal 0
  ends: equal 2
  strides: equal 1
  offsets: equal 0
  k: equal 1
  size: equal 4
  output_size: equal 2
  scale_factor: equal 2
  pad: equal 1
  padding: equal 1
  repeat_times: equal 2
  shape: equal 2
  num_samples: equal 1
  running_var: between 0.5 1.5
  variance: between 0.5 1.5

sum mean max min amax amin prod all any nansum nanmean logsumexp count_nonzero median nanmedian(x, axis): {}
argmax argmin cumsum logcumsumexp squeeze unsqueeze flip reverse concat stack unbind unstack(x, axis): {}
slice(x, axes, starts, ends): {}
strided_slice(x, axes, starts, ends, strides): {}
crop(x, shape, offsets): {shape: equal 1}
topk kthvalue(x, k, axis): {}
chunk(x, chunks, axis): {axis: split_axis x chunks}
split(x, num_or_sections, axis=0): {axis: split_axis x num_or_sections, num_or_sections: sections x.axis}
roll(x, shifts, axis): {}
tile(x, repeat_times): {}
pad zeropad2d(x, pad): {}
interpolate upsample(x, size, scale_factor): {}
reshape(x, shape): {shape: new_shape x}
unflatten(x, axis, shape): {shape: cycle x.axis 1 1 1 1 1}
expand broadcast_to(x, shape): {shape: wider_shape x}
zeros ones empty full rand randn standard_normal(shape): {}
uniform(shape, dtype, min, max): {min: equal 0, max: equal 1}
eye(num_rows, num_columns): {num_rows: equal 3, num_columns: equal 4}
arange(start, end, step): {start: equal 1, end: equal 6, step: equal 1}
linspace logspace(start, stop, num, base): {num: equal 5, base: equal 2}
clip(x, min, max): {min: under max, max: over min}
dropout(x, p, axis): {p: equal 0.5}
tensordot(x, y, axes): {}
affine_grid(theta, out_shape): {out_shape: grid_shape theta.0}
sequence_mask(x, maxlen): {maxlen: equal 5}
repeat_interleave(x, repeats): {repeats: between 1 3}

# Indices
__getitem__ __setitem__(x, index, value): {index: subscript x value}
index_put(x, indices, value): {indices: subscript x value}
gather index_select(x, index, axis=0): {index: below x.axis}
index_add index_fill(x, index, axis=0): {index: distinct x.axis}
index_sample(x, index): {index: below x.1}
take(x, index): {index: below x.size}
take_along_axis(arr, indices, axis): {indices: below arr.axis}
put_along_axis(arr, indices, values, axis): {indices: distinct_along arr.axis axis}
scatter(x, index, updates): {index: distinct x.0}
gather_nd scatter_nd_add(x, index): {index: coordinates x}
scatter_nd(index, updates, shape): {index: coordinates shape}
multiplex(inputs, index): {index: below_length inputs}
embedding(x, weight): {x: below weight.0}
one_hot(x, num_classes): {num_classes: equal 6, x: below num_classes}
shard_index(input, index_num): {input: below index_num}
gather_tree(ids, parents): {parents: below ids.2}
lu_unpack(x, y): {y: between 1 y.-1}
lu_solve(b, lu, pivots): {lu: form 'invertible', pivots: between 1 pivots.-1}
max_unpool1d max_unpool2d max_unpool3d(x, indices): {indices: unpool_indices}
searchsorted(sorted_sequence, values): {sorted_sequence: form 'sorted'}
bucketize(x, sorted_sequence): {sorted_sequence: form 'sorted'}
segment_sum segment_mean segment_max segment_min(data, segment_ids): {segment_ids: segments}
send_u_recv graph_send_recv(x, src_index, dst_index, reduce_op, out_size):
  {src_index: below x.0, dst_index: below x.0, out_size: equal x.0}
send_ue_recv(x, y, src_index, dst_index, message_op, reduce_op, out_size):
  {y: between 0.5 1.5, src_index: below x.0, dst_index: below x.0, out_size: equal x.0}
send_uv(x, y, src_index, dst_index): {y: between 0.5 1.5, src_index: below x.0, dst_index: below y.0}
sample_neighbors(row, colptr, input_nodes):
  {row: below input_nodes.size, colptr: offsets row.size, input_nodes: counting, perm_buffer: counting}
weighted_sample_neighbors(row, colptr, edge_weight, input_nodes):
  {row: below input_nodes.size, colptr: offsets row.size, edge_weight: between 0.1 1, input_nodes: counting}
sparse_attention(query, key, value, sparse_csr_offset, sparse_csr_columns):
  {sparse_csr_offset: offsets sparse_csr_columns.-1, sparse_csr_columns: below key.-2}

# Labels and lengths
cross_entropy(input, label, weight, ignore_index, reduction, soft_label, axis=-1, use_softmax):
  {input: between 0.05 1, label: class_labels input.axis soft_label, weight: between 0.5 1.5}
softmax_with_cross_entropy(logits, label, soft_label, ignore_index, stable, return_softmax, axis=-1):
  {label: class_labels logits.axis soft_label}
nll_loss(input, label, weight): {label: below input.1, weight: between 0.5 1.5}
multi_margin_loss multi_label_margin_loss accuracy(input, label): {label: below input.1}
margin_cross_entropy(logits, label): {logits: between -0.9 0.9, label: below logits.1}
dice_loss(input, label): {input: between 0.05 1, label: below input.-1}
class_center_sample(label, num_classes): {label: below num_classes}
hsigmoid_loss(input, label, num_classes, weight, bias, path_table, path_code):
  {label: below num_classes, path_table: below weight.0, path_code: between 0 1}
adaptive_log_softmax_with_loss(input, label, head_weight, tail_weights, cutoffs): {label: below_last cutoffs}
ctc_loss(log_probs, labels, input_lengths, label_lengths, blank=0):
  {labels: tokens log_probs.-1 blank, input_lengths: equal log_probs.0, label_lengths: equal 1}
rnnt_loss(input, label, input_lengths, label_lengths, blank=0):
  {label: tokens input.-1 blank, input_lengths: equal input.1, label_lengths: one_less input.2}
binary_cross_entropy log_loss(input, label): {input: between 0.05 0.95, label: between 0 1}
binary_cross_entropy_with_logits sigmoid_focal_loss multi_label_soft_margin_loss(input, label, weight):
  {label: between 0 1, weight: between 0.5 1.5, normalizer: between 0.5 1.5}
soft_margin_loss hinge_embedding_loss(input, label): {label: cycle 1 -1 -1}
margin_ranking_loss cosine_embedding_loss(input, other, label): {label: cycle 1 -1 -1}
kl_div poisson_nll_loss(input, label): {input: between 0.1 1, label: between 0.1 1}
gaussian_nll_loss(input, label, variance): {}
npair_loss(anchor, positive, labels): {labels: cycle 0 1 0 2}
batch_norm instance_norm(x, running_mean, running_var): {}

# Boxes
nms(boxes, iou_threshold, scores, category_idxs, categories):
  {boxes: boxes, category_idxs: below_length categories}
roi_align roi_pool psroi_pool(x, boxes, boxes_num): {boxes: boxes, boxes_num: shares boxes.0}
distribute_fpn_proposals(fpn_rois, min_level, max_level, refer_level, refer_scale, pixel_offset, rois_num):
  {fpn_rois: boxes, rois_num: shares fpn_rois.0}
box_coder(prior_box, prior_box_var, target_box):
  {prior_box: boxes, prior_box_var: between 0.1 0.2, target_box: boxes}
matrix_nms(bboxes, scores): {bboxes: boxes, scores: between 0 1}
generate_proposals(scores, bbox_deltas, img_size, anchors, variances):
  {img_size: equal 64, anchors: boxes, variances: between 0.1 0.2}
yolo_box(x, img_size): {img_size: between 16 64}
yolo_loss(x, gt_box, gt_label, anchors, anchor_mask, class_num, ignore_thresh, downsample_ratio, gt_score):
  {gt_box: between 0.1 0.9, gt_label: below class_num, gt_score: between 0 1}

# Domains
log log2 log10 sqrt rsqrt reciprocal digamma lgamma gammaln polygamma poisson standard_gamma(x):
  {x: between 0.1 3}
log1p asin acos atanh erfinv(x): {x: between -0.9 0.9}
lp_pool1d lp_pool2d(x): {x: between 0.1 1}
acosh(x): {x: between 1.1 3}
multigammaln(x): {x: between 5 9}
logit bernoulli(x): {x: between 0.05 0.95}
multinomial(x, num_samples): {x: between 0.05 0.95}
binomial(count, prob): {count: cycle 3 8 1 20, prob: between 0.05 0.95}
normal log_normal(mean, std, shape): {std: between 0.5 1.5}
gammainc gammaincc(x, y): {x: between 0.5 3, y: between 0.5 3}
pow __pow__(x, y): {x: between 0.5 3}
divide floor_divide mod remainder floor_mod __div__ __truediv__ __floordiv__ __mod__(x, y): {y: between 0.5 3}
__rdiv__ __rtruediv__ __rfloordiv__ __rmod__(x, y): {x: between 0.5 3}
quantile nanquantile(x, q, axis): {q: between 0.1 0.9}
cov(x, rowvar, ddof, fweights, aweights): {fweights: cycle 1 2 3, aweights: between 0.5 1.5}
istft(x, n_fft, hop_length, win_length, window): {window: between 0.5 1}

# Matrices
cholesky(x): {x: form 'positive-definite'}
eigh eigvalsh(x): {x: form 'symmetric'}
inv inverse det slogdet cond matrix_power solve triangular_solve cholesky_inverse(x): {x: form 'invertible'}
cholesky_solve(x, y): {y: form 'invertible'}
