"""Inside a function a tensor is `node:output:index`. This table gives that output's position."""

from __future__ import annotations

_BATCH_NORM = "y batch_mean batch_variance reserve_space_1 reserve_space_2"
_LSTM = "i cs f o ci co h"

# Operators with several named outputs. `name*ATTRIBUTE` is a list, as long as that attribute says.
OUTPUT_NAMES = {
    "BlockLSTM": _LSTM,
    "BlockLSTMV2": _LSTM,
    "BroadcastGradientArgs": "r0 r1",
    "CTCGreedyDecoder": "decoded_indices decoded_values decoded_shape log_probability",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "DenseToDenseSetOperation": "result_indices result_values result_shape",
    "FusedBatchNorm": _BATCH_NORM,
    "FusedBatchNormV2": _BATCH_NORM,
    "FusedBatchNormV3": _BATCH_NORM + " reserve_space_3",
    "GRUBlockCell": "r u c h",
    "LSTMBlockCell": _LSTM,
    "ListDiff": "out idx",
    "MaxPoolWithArgmax": "output argmax",
    "Merge": "output value_index",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "RaggedGather": "output_nested_splits*OUTPUT_RAGGED_RANK output_dense_values",
    "RaggedRange": "rt_nested_splits rt_dense_values",
    "RaggedTensorToSparse": "sparse_indices sparse_values sparse_dense_shape",
    "SoftmaxCrossEntropyWithLogits": "loss backprop",
    "SparseFillEmptyRows": "output_indices output_values empty_row_indicator reverse_index_map",
    "SparseReshape": "output_indices output_shape",
    "SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
    "Switch": "output_false output_true",
    "TensorArrayConcatV3": "value lengths",
    "TensorArrayV3": "handle flow",
    "TensorListConcat": "tensor lengths",
    "TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "TopK": "values indices",
    "TopKV2": "values indices",
    "Unique": "y idx",
    "UniqueV2": "y idx",
    "UniqueWithCounts": "y idx count",
    "UniqueWithCountsV2": "y idx count",
}
