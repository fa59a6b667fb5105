"""Each operator against the interpreter's own kernels."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.frontends.tflite.models import (
    Net,
    Tensor,
    assert_agrees,
    converted,
    fed,
    interpreted,
    ints,
    normal,
    options,
    result,
    run_calls,
    single,
    state,
    table,
)
from tests.support import assert_close, operators

SAME, VALID = 0, 1
NONE, RELU, UNIT, RELU6, TANH, SIGN_BIT = range(6)
X, IMAGE, VOLUME = fed(normal(2, 3, 4)), fed(normal(2, 7, 6, 4)), fed(normal(1, 4, 5, 3, 2))
POSITIVE, OTHER, FLAGS = fed(np.abs(normal(2, 3, 4)) + 0.1), fed(normal(3, 1)), fed(normal(2, 3, 4) > 0)
WHOLE, DIVISORS = fed(ints(-7, 7, 8, -9)), fed(ints(2, -2, 3, -4))
INT32, INT64, BOOL = [result(np.int32)], [result(np.int64)], [result(bool)]
STRIDES = {"strideH": 2, "strideW": 3}
POOL = {"filterHeight": 3, "filterWidth": 2, **STRIDES}
BOXES = fed(np.float32([[0, 0, 1, 1], [0, 0, 1, 0.5], [0, 0.1, 1, 1.1], [2, 2, 3, 3], [2, 2.1, 3, 3]]))
SCORES = fed(np.float32([0.9, 0.8, 0.7, 0.6, 0.1]))
ZERO, ONE, TWO = np.int32(0), np.int32(1), np.int32(2)

UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN"
CASES = [
    *((kind, [X]) for kind in f"{UNARY} SIN SQUARE TANH ZEROS_LIKE".split()),
    *((kind, [POSITIVE]) for kind in ("LOG", "SQRT", "RSQRT")),
    *((kind, [X, OTHER]) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "PRELU")),
    *((kind, [WHOLE, DIVISORS], None, INT32) for kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
    *(
        (kind, [X, OTHER], None, BOOL)
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ),
    *((kind, [FLAGS, fed(normal(4) > 0)], None, BOOL) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    *((kind, [X, ints(0, -1)], options("Reducer", keepDims=True)) for kind in ("MEAN", "SUM", "REDUCE_PROD")),
    *((kind, [X, ONE], options("Reducer")) for kind in ("REDUCE_MAX", "REDUCE_MIN")),
    *((kind, [FLAGS, ONE], options("Reducer"), BOOL) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
    *((f"UNSORTED_SEGMENT_{kind}", [X, fed(ints(2, -1)), ints(3)]) for kind in ("SUM", "PROD", "MAX", "MIN")),
    *((f"{kind}_POOL_2D", [IMAGE], options("Pool2D", **POOL)) for kind in ("MAX", "AVERAGE", "L2")),
    *((f"STABLEHLO_{kind}", [X, POSITIVE], None, [result(shape=(2, 3, 4))]) for kind in ("ADD", "MULTIPLY", "MAXIMUM")),
    ("ADD", [X, OTHER], options("Add", activation=RELU)),
    ("SUB", [X, OTHER], options("Sub", activation=UNIT)),
    ("MUL", [X, OTHER], options("Mul", activation=RELU6)),
    ("DIV", [X, OTHER], options("Div", activation=RELU6)),
    ("POW", [POSITIVE, OTHER]),
    ("ATAN2", [X, fed(normal(2, 3, 4))]),
    ("ADD_N", [X, POSITIVE, POSITIVE]),
    ("RIGHT_SHIFT", [WHOLE, ints(1, 2, 0, 3)], None, INT32),
    ("LOGICAL_NOT", [FLAGS], None, BOOL),
    ("GELU", [X], options("Gelu", approximate=True)),
    ("GELU", [X], options("Gelu")),
    ("LEAKY_RELU", [X], options("LeakyRelu", alpha=1.5)),
    ("SOFTMAX", [X], options("Softmax", beta=0.3)),
    ("L2_NORMALIZATION", [fed(normal(3, 4) * np.float32([[1], [0], [1e-8]]))], options("L2Norm")),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        [IMAGE],
        options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.7),
    ),
    ("FAKE_QUANT", [X], options("FakeQuant", min=-1, max=2, numBits=4)),
    ("CONV_2D", [IMAGE, normal(5, 3, 2, 4), normal(5)], options("Conv2D", activation=RELU6, **STRIDES)),
    (
        "CONV_2D",
        [IMAGE, fed(normal(6, 2, 2, 2)), normal(6)],
        options("Conv2D", padding=VALID, dilationHFactor=2, **STRIDES),
    ),
    (
        "DEPTHWISE_CONV_2D",
        [IMAGE, normal(1, 3, 2, 8), normal(8)],
        options("DepthwiseConv2D", depthMultiplier=2, dilationWFactor=2, **STRIDES),
    ),
    ("CONV_3D", [VOLUME, normal(2, 3, 1, 2, 3), normal(3)], options("Conv3D", strideD=1, dilationDFactor=2, **STRIDES)),
    (
        "TRANSPOSE_CONV",
        [ints(2, 13, 18, 3), normal(3, 3, 2, 4), IMAGE, normal(3)],
        options("TransposeConv", activation=RELU, **STRIDES),
    ),
    (
        "TRANSPOSE_CONV",
        [ints(2, 15, 19, 3), normal(3, 3, 4, 4), IMAGE],
        options("TransposeConv", padding=VALID, **STRIDES),
    ),
    (
        "CONV_3D_TRANSPOSE",
        [ints(1, 4, 10, 9, 3), normal(2, 3, 3, 3, 2), VOLUME, normal(3)],
        options("Conv3D", strideD=1, **STRIDES),
    ),
    ("FULLY_CONNECTED", [X, normal(5, 4), normal(5)], options("FullyConnected", keepNumDims=True)),
    ("FULLY_CONNECTED", [X, normal(5, 6), None], options("FullyConnected", activation=RELU)),
    ("BATCH_MATMUL", [X, fed(normal(2, 5, 3))], options("BatchMatMul", adjX=True, adjY=True)),
    ("RESIZE_BILINEAR", [IMAGE, ints(10, 4)], options("ResizeBilinear", halfPixelCenters=True)),
    ("RESIZE_BILINEAR", [IMAGE, ints(10, 4)], options("ResizeBilinear", alignCorners=True)),
    ("RESIZE_NEAREST_NEIGHBOR", [IMAGE, ints(10, 4)], options("ResizeNearestNeighbor", alignCorners=True)),
    ("RESHAPE", [X], options("Reshape", newShape=[4, -1])),
    ("RESHAPE", [X, fed(ints(-1, 8))]),
    ("CONCATENATION", [X, POSITIVE], options("Concatenation", axis=-2)),
    ("PACK", [X, POSITIVE], options("Pack", valuesCount=2, axis=-1)),
    ("UNPACK", [X], options("Unpack", num=3, axis=1), [result()] * 3),
    ("SPLIT", [TWO, X], options("Split", numSplits=2), [result()] * 2),
    ("SPLIT_V", [X, ints(1, -1), TWO], options("SplitV", numSplits=2), [result()] * 2),
    ("SQUEEZE", [OTHER], options("Squeeze")),
    ("EXPAND_DIMS", [X, ints(-1)]),
    ("TRANSPOSE", [X, ints(2, 0, 1)]),
    ("TILE", [X, ints(1, 2, 3)]),
    ("BROADCAST_TO", [OTHER, ints(2, 3, 4)]),
    ("BROADCAST_ARGS", [fed(ints(3, 1)), fed(ints(2, 1, 4))], None, INT32),
    ("PAD", [X, ints([0, 1], [2, 0], [1, 1])]),
    ("PADV2", [X, ints([0, 1], [2, 0], [1, 1]), np.float32(3)]),
    ("MIRROR_PAD", [X, ints([0, 1], [2, 0], [1, 1])], options("MirrorPad", mode=1)),
    ("SLICE", [X, fed(ints(1, 0, 1)), ints(1, -1, 2)]),
    (
        "STRIDED_SLICE",
        [X, ints(1, 0, 3), ints(2, 0, 0), ints(1, 1, -2)],
        options("StridedSlice", endMask=2, shrinkAxisMask=1),
    ),
    ("STRIDED_SLICE", [X, fed(ints(1, 0, 1)), ints(1, 2, 2), ints(1, 1, 1)], options("StridedSlice", offset=True)),
    ("REVERSE_V2", [X, ints(1)]),
    ("REVERSE_SEQUENCE", [X, fed(ints(3, 2))], options("ReverseSequence", seqDim=2)),
    ("SPACE_TO_DEPTH", [fed(normal(1, 4, 6, 2))], options("SpaceToDepth", blockSize=2)),
    ("DEPTH_TO_SPACE", [fed(normal(1, 2, 3, 8))], options("DepthToSpace", blockSize=2)),
    ("SPACE_TO_BATCH_ND", [IMAGE, ints(2, 3), ints([1, 0], [0, 0])]),
    ("BATCH_TO_SPACE_ND", [IMAGE, ints(2, 1), ints([1, 0], [0, 2])]),
    ("GATHER", [X, fed(ints([3, 0], [1, 1]))], options("Gather", axis=2, batchDims=1)),
    ("GATHER_ND", [X, fed(ints([1, 2], [0, 0]))]),
    ("SCATTER_ND", [fed(ints([1], [1])), X, ints(3, 3, 4)]),
    ("SEGMENT_SUM", [X, fed(ints(0, 0))]),
    ("SPARSE_TO_DENSE", [fed(ints([0, 1], [2, 0])), ints(3, 2), normal(2), np.float32(7)], options("SparseToDense")),
    ("DYNAMIC_UPDATE_SLICE", [X, fed(normal(2, 2, 3)), fed(ints(1, 1, -4))]),
    ("SELECT", [fed([True, False]), X, POSITIVE]),
    ("SELECT_V2", [FLAGS, X, OTHER]),
    ("WHERE", [FLAGS], None, INT64),
    ("ONE_HOT", [fed(ints(2, -1, 0)), np.int32(3), np.float32(2), np.float32(-1)], options("OneHot", axis=0)),
    ("FILL", [fed(ints(2, 3)), np.float32(4)]),
    ("RANGE", [fed(ONE), np.int32(9), TWO], None, INT32),
    ("SHAPE", [X], options("Shape", outType=4), INT64),
    ("RANK", [X], None, INT32),
    ("CAST", [X], None, INT32),
    ("BITCAST", [X], None, INT32),
    ("ARG_MAX", [X, ints(1)], options("ArgMax", outputType=2), INT32),
    ("ARG_MIN", [X, ONE], options("ArgMin", outputType=4), INT64),
    ("TOPK_V2", [X, TWO], None, [result(), *INT32]),
    ("UNIQUE", [fed(ints(3, 1, 3, 2))], options("Unique"), INT32 * 2),
    ("CUMSUM", [X, ONE], options("Cumsum", exclusive=True, reverse=True)),
    ("BUCKETIZE", [X], options("Bucketize", boundaries=[-1, 0, 0.5]), INT32),
    ("MATRIX_DIAG", [X]),
    ("MATRIX_SET_DIAG", [X, normal(2, 3)]),
    ("EMBEDDING_LOOKUP", [fed(ints(2, 0)), normal(3, 4)]),
    ("HASHTABLE_LOOKUP", [fed(ints(5, 4, -1)), ints(-1, 2, 5), normal(3, 2)], None, [result(), result(np.uint8)]),
    *(
        (
            "EMBEDDING_LOOKUP_SPARSE",
            [fed(ints(1, 3, 0)), ints([0, 0], [2, 0], [2, 1]), ints(3, 2), normal(3), normal(4, 2, 3)],
            options("EmbeddingLookupSparse", combiner=combiner),
        )
        for combiner in range(3)
    ),
    ("NON_MAX_SUPPRESSION_V4", [BOXES, SCORES, np.int32(4), np.float32(0.5), np.float32(0.2)], None, INT32 * 2),
    ("NON_MAX_SUPPRESSION_V4", [BOXES, SCORES, np.int32(4), np.float32(0), np.float32(0.2)], None, INT32 * 2),
    (
        "NON_MAX_SUPPRESSION_V5",
        [BOXES, SCORES, np.int32(5), *np.float32([0.6, 0.05, 0.5])],
        None,
        [*INT32, result(), *INT32],
    ),
    ("DILATE", [X, ints(1, 2, 3), np.float32(5)]),
    (
        "REDUCE_WINDOW",
        [X, np.float32(1), *np.int64([[1, 2, 2], [1, 1, 2], [1, 2, 1]])],
        options("ReduceWindow", reduceFunction=2),
    ),
    (
        "STABLEHLO_PAD",
        [X, np.float32(5)],
        options("StablehloPad", edgePaddingLow=[0, -1, 2], edgePaddingHigh=[1, 0, -1], interiorPadding=[0, 1, 2]),
    ),
    (
        "STABLEHLO_GATHER",
        [X, fed(ints([1, 2], [0, 7]))],
        options(
            "StablehloGather",
            offsetDims=[1, 2],
            collapsedSliceDims=[0],
            startIndexMap=[0, 2],
            indexVectorDim=1,
            sliceSizes=[1, 2, 3],
        ),
        [result(shape=(2, 2, 3))],
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_agrees_with_the_interpreter(case, tmp_path):
    assert_agrees(single(*case), tmp_path)


def test_a_fourier_transform_and_its_parts(tmp_path):
    net = Net()
    spectrum = net.add("RFFT2D", [X, ints(4, 8)], results=[result(np.complex64)])
    net.graph.outputs = [net.add(kind, spectrum)[0] for kind in ("REAL", "IMAG", "COMPLEX_ABS")]
    assert_agrees(net, tmp_path)


@pytest.mark.parametrize("combining", ["STABLEHLO_ADD", "STABLEHLO_MAXIMUM"])
def test_operators_whose_body_is_a_subgraph(combining, tmp_path):
    net, scalar = Net(), fed(np.float32(0))
    net.add(combining, [scalar, scalar], graph=net.subgraph())
    window = options(
        "StablehloReduceWindow",
        windowDimensions=[1, 2, 2],
        windowStrides=[1, 1, 2],
        baseDilations=[1, 1, 1],
        windowDilations=[1, 1, 1],
        padding=[0, 0, 1, 0, 0, 1],
        bodySubgraphIndex=1,
    )
    scatter = options(
        "StablehloScatter",
        updateWindowDims=[1, 2],
        insertedWindowDims=[0],
        scatterDimsToOperandDims=[0],
        indexVectorDim=1,
        updateComputationSubgraphIndex=1,
    )
    pooled = net.add("STABLEHLO_REDUCE_WINDOW", [X, np.float32(0)], window)
    net.add("STABLEHLO_SCATTER", [*pooled, fed(ints([1], [1])), fed(normal(2, 3, 2))], scatter)
    assert_agrees(net, tmp_path)


@pytest.mark.parametrize(("kind", "inputs"), [("GATHER", [X, fed(ints(-1))]), ("EMBEDDING_LOOKUP", [fed(ints(-1)), X])])
def test_an_index_that_the_interpreter_rejects_stops_the_model(kind, inputs, tmp_path):
    net = single(kind, inputs)
    with pytest.raises(RuntimeError):
        interpreted(net.content(), [net.feeds])
    with pytest.raises(Exception, match="check: no negative index"):
        run_calls(converted(net.content(), tmp_path), [net.feeds])


# Recurrent operators. Each is called twice, so the state that it leaves is compared too.


def lstm_weights(*, coupled=False, peepholes=False, projection=False):
    """For 4 features and 5 units, projected to 3."""
    gates = [not coupled, True, True, True]
    made = [normal(*shape) if gate else None for shape in ((5, 4), (5, 3 if projection else 5)) for gate in gates]
    made += [normal(5) if gate and peepholes else None for gate in gates[:3]]
    made += [normal(5) if gate else None for gate in gates]
    return made + ([normal(3, 5), normal(3)] if projection else [None, None])


def rnn_weights(batch):
    return [normal(5, 4), normal(5, 5), normal(5), state(batch, 5)]


FANCY = {"coupled": True, "peepholes": True, "projection": True}
STEP, CLIPS = fed(normal(2, 4)), {"activation": TANH, "cellClip": 0.8, "projClip": 0.9}
RECURRENT = [
    ("RNN", [STEP, *rnn_weights(2)], options("RNN", activation=RELU)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", [X, *rnn_weights(3)], options("SequenceRNN", timeMajor=True, activation=RELU6)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", [X, *rnn_weights(2)], options("SequenceRNN", activation=SIGN_BIT)),
    (
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [X, *rnn_weights(2), *rnn_weights(2), POSITIVE, normal(5, 4), normal(5, 4)],
        options("BidirectionalSequenceRNN", activation=TANH, mergeOutputs=True),
    ),
    (
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [X, *rnn_weights(2), *rnn_weights(2), POSITIVE, None, None],
        options("BidirectionalSequenceRNN", activation=TANH),
        [result()] * 2,
    ),
    (
        "LSTM",
        [STEP, *lstm_weights(**FANCY), state(2, 3), state(2, 5), None, normal(5), normal(5), normal(5)],
        options("LSTM", **CLIPS),
    ),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [X, *lstm_weights(), state(2, 5), state(2, 5)],
        options("UnidirectionalSequenceLSTM", activation=TANH),
    ),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [X, *lstm_weights(peepholes=True), state(3, 5), state(3, 5)],
        options("UnidirectionalSequenceLSTM", timeMajor=True, **CLIPS),
    ),
    (
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [X, *lstm_weights(**FANCY), *lstm_weights(**FANCY), *[state(2, 3), state(2, 5)] * 2, *[None] * 9],
        options("BidirectionalSequenceLSTM", timeMajor=False, **CLIPS),
        [result()] * 2,
    ),
    (
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [X, *lstm_weights(), *lstm_weights(), *[state(3, 5)] * 4, POSITIVE, *normal(8, 5, 4)],
        options("BidirectionalSequenceLSTM", mergeOutputs=True, activation=TANH),
    ),
    (
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [X, *rnn_weights(3), *rnn_weights(3), POSITIVE, None, None],
        options("BidirectionalSequenceRNN", timeMajor=True, activation=TANH),
        [result()] * 2,
    ),
    ("SVDF", [STEP, normal(6, 4), normal(6, 3), normal(3), state(2, 18)], options("SVDF", rank=2, activation=RELU)),
]


@pytest.mark.parametrize("case", RECURRENT, ids=lambda case: case[0])
def test_a_recurrent_operator_carries_its_state_over(case, tmp_path):
    assert_agrees(single(*case), tmp_path, calls=2, tolerance=1e-4)


def test_the_basic_lstm_kernel(tmp_path):
    inputs = [STEP, fed(normal(2, 5)), normal(20, 9), normal(20), fed(normal(2, 5))]
    net = single("LSTM", inputs, options("LSTM", activation=TANH, kernelType=1), [result()] * 4)
    net.graph.outputs = net.graph.outputs[:2]
    assert_agrees(net, tmp_path)


def test_an_lstm_whose_cell_is_not_clipped_is_one_node(tmp_path):
    assert "LSTM" in operators(converted(single(*RECURRENT[6]).content(), tmp_path))


def detector(regular, classes, threshold):
    settings = {
        "max_detections": 12, "max_classes_per_detection": classes, "detections_per_class": 2, "num_classes": 3,
        "use_regular_nms": regular, "nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "y_scale": 10.0,
        "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "_output_quantized": True,
    }  # fmt: skip
    generator = np.random.default_rng(1)
    scores, anchors = generator.permutation(64).reshape(1, 16, 4) / 64, generator.uniform(0.2, 0.8, (16, 4))
    inputs = [fed(normal(1, 16, 6)), fed(np.float32(scores)), np.float32(anchors)]
    return single("TFLite_Detection_PostProcess", inputs, results=[result()] * 4, custom=flexbuffers.Dumps(settings))


@pytest.mark.parametrize(("regular", "classes"), [(False, 1), (False, 2), (True, 1)])
@pytest.mark.parametrize("threshold", [0.75, 2])
def test_detection_postprocessing(regular, classes, threshold, tmp_path):
    net = detector(regular, classes, threshold)
    (ours,), (theirs,) = (
        run_calls(converted(net.content(), tmp_path), [net.feeds]),
        interpreted(net.content(), [net.feeds]),
    )
    *rows, count = theirs
    assert (count > 2) == (threshold < 1)
    for array in rows:  # the interpreter leaves the rest unwritten
        array[:, int(count[0]) * classes :] = 0
    for got, want in zip(ours.values(), theirs, strict=True):
        assert_close(got, want)


# Quantized operators.


def levels(*shape, dtype=np.int8, most=127):
    return (np.clip(normal(*shape) * most / 3, -most, most) + (128 if dtype == np.uint8 else 0)).astype(dtype)


SCALES = np.float32([0.01, 0.02, 0.005, 0.012])
SIGNED, UNSIGNED = fed(levels(2, 7, 6, 4), 0.02, -5), fed(levels(2, 7, 6, 4, dtype=np.uint8), 0.02, 120)
WIDE, INT8 = fed(levels(2, 7, 6, 4, dtype=np.int16, most=30000), 1e-4), [result(np.int8, 0.07, 3)]
BIAS = Tensor(ints(900, -500, 0, 70), scale=SCALES * 0.02)
QUANTIZED = [
    (
        "CONV_2D",
        [SIGNED, Tensor(levels(4, 3, 3, 4), scale=SCALES), BIAS],
        options("Conv2D", activation=RELU6, **STRIDES),
        INT8,
    ),
    (
        "CONV_2D",
        [SIGNED, Tensor(levels(4, 3, 3, 4, most=7), scale=SCALES, type="INT4"), BIAS],
        options("Conv2D", **STRIDES),
        INT8,
    ),
    (
        "CONV_2D",
        [
            UNSIGNED,
            Tensor(levels(4, 3, 3, 4, dtype=np.uint8), scale=0.01, zero_point=131),
            Tensor(BIAS.array, scale=2e-4),
        ],
        options("Conv2D", **STRIDES),
        [result(np.uint8, 0.07, 100)],
    ),
    (
        "CONV_2D",
        [WIDE, Tensor(levels(4, 3, 3, 4), scale=SCALES), Tensor(np.int64(BIAS.array), scale=SCALES * 1e-4)],
        options("Conv2D", **STRIDES),
        [result(np.int16, 1e-3)],
    ),
    (
        "DEPTHWISE_CONV_2D",
        [SIGNED, Tensor(levels(1, 3, 3, 4), scale=SCALES, axis=3), BIAS],
        options("DepthwiseConv2D", depthMultiplier=1, **STRIDES),
        INT8,
    ),
    (
        "TRANSPOSE_CONV",
        [ints(2, 14, 18, 4), Tensor(levels(4, 3, 3, 4), scale=SCALES), SIGNED, BIAS],
        options("TransposeConv", **STRIDES),
        INT8,
    ),
    (
        "FULLY_CONNECTED",
        [SIGNED, Tensor(levels(4, 4), scale=SCALES), BIAS],
        options("FullyConnected", keepNumDims=True),
        INT8,
    ),
    ("ADD", [SIGNED, Tensor(levels(4), scale=0.03, zero_point=9)], options("Add"), INT8),
    ("AVERAGE_POOL_2D", [SIGNED], options("Pool2D", **POOL), [result(np.int8, 0.02, -5)]),
    ("PAD", [SIGNED, ints([0, 0], [1, 1], [2, 0], [0, 0])], None, [result(np.int8, 0.02, -5)]),
    ("SOFTMAX", [SIGNED], options("Softmax", beta=1), [result(np.int8, 1 / 256, -128)]),
    ("QUANTIZE", [SIGNED], None, [result(np.uint8, 0.03, 100)]),
    ("QUANTIZE", [WIDE], None, [result(np.int32, 3e-4)]),
]


@pytest.mark.parametrize("case", QUANTIZED, ids=lambda case: case[0])
def test_a_quantized_operator_is_within_one_step(case, tmp_path):
    assert_agrees(single(*case), tmp_path, steps=1)


@pytest.mark.parametrize("scale", [0.1, SCALES])
def test_a_quantized_embedding_dequantizes_only_its_rows(scale, tmp_path):
    net = single("EMBEDDING_LOOKUP", [fed(ints(3, 0, 3)), Tensor(levels(4, 6), scale=scale)])
    kinds = operators(assert_agrees(net, tmp_path))
    assert kinds.index("Gather") < kinds.index("DequantizeLinear")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_weights_beside_float_inputs(dtype, tmp_path):
    """The interpreter also rounds the inputs to 8 bits, and the converted model does not."""
    weights = Tensor(levels(5, 4).view(dtype), scale=0.02)
    assert_agrees(
        single("FULLY_CONNECTED", [X, weights, normal(5)], options("FullyConnected")), tmp_path, tolerance=0.02
    )


def test_shuffled_weights(tmp_path):
    weights = Tensor(levels(8, 32, dtype=np.uint8), scale=0.01, zero_point=128)
    inputs = [fed(levels(4, 32, dtype=np.uint8), 0.02, 128), weights, Tensor(np.arange(8, dtype=np.int32), scale=2e-4)]
    net = single(
        "FULLY_CONNECTED",
        inputs,
        options("FullyConnected", weightsFormat=1),
        [result(np.int16, 2e-3), result(np.uint8, shape=(4, 32))],
    )
    net.graph.outputs = net.graph.outputs[:1]
    assert_agrees(net, tmp_path, steps=1)


def test_weights_quantized_in_blocks(tmp_path):
    net, stored, scales = Net(), levels(3, 64, most=7), np.float16(np.abs(normal(3, 2)))
    weights = net.tensor(Tensor(stored, type="INT4"))
    blocks = table("BlockwiseQuantization", scales=net.tensor(scales), zeroPoints=-1, blockSize=32)
    net.graph.tensors[weights].quantization = table("QuantizationParameters", detailsType=2, details=blocks)
    net.add("FULLY_CONNECTED", [fed(x := normal(2, 5, 64)), weights, None], options("FullyConnected", keepNumDims=True))
    ((got,),) = (answers.values() for answers in run_calls(converted(net.content(), tmp_path), [net.feeds]))
    assert_close(got, x @ (stored * np.float32(scales).repeat(32, 1)).T)
