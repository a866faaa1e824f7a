"""The operators of ONNX Runtime's own domain, against it."""

import itertools

import numpy as np
import pytest
from onnx_tools import RANDOM, model_of, node, noise, reference, run, saved


@pytest.fixture
def check(agrees):
    def one_node(op, given, outputs=1, fed=1, **attributes):
        """The first `fed` of what is given are inputs, and the rest are weights. None is left out."""
        names = [f"in{i}" if x is not None else "" for i, x in enumerate(given)]
        arrays = [(name, x) for name, x in zip(names, given) if name]
        results = [f"out{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        nodes = [node(op, names, results, domain="com.microsoft", **attributes)]
        inputs = {name: np.asarray(x) for name, x in arrays[:fed]}
        agrees(
            saved(model_of(nodes, inputs, filter(None, results), dict(arrays[fed:]))), inputs, 1e-5
        )

    return one_node


def test_real_decoder(agrees, corpus):
    for length, past in [(5, 0), (1, 5), (3, 4)]:
        inputs = {
            "input_ids": RANDOM.integers(0, 1000, (2, length), "i4"),
            "position_ids": np.tile(np.arange(past, past + length, dtype="i4"), (2, 1)),
            "attention_mask": np.ones((2, past + length), "i4"),
            **{f"past_{i}": noise(2, 2, 4, past, 8) for i in range(5)},
        }
        inputs["attention_mask"][0, 1] = 0
        agrees(corpus / "models/onnxruntime-genai/tiny-random-gpt2-fp32_past.onnx", inputs)


def test_fused_operators(check):
    x, row, sums = noise(2, 5, 24), noise(24), ["y", "", "", "sum"]
    for op, given in {
        "Gelu": [x],
        "BiasGelu": [x, row],
        "FastGelu": [x, row],
        "QuickGelu": [x],
    }.items():
        check(op, given)
    check(
        "SkipLayerNormalization", [x, noise(2, 5, 24), row, noise(24), noise(24)], sums, epsilon=0.1
    )
    check("SkipSimplifiedLayerNormalization", [x, noise(5, 24), row], sums, epsilon=0.1)
    for op in ["FusedMatMul", "TransposeMatMul"]:
        check(op, [x, noise(2, 7, 24)], transB=1, alpha=0.5)
    check("FusedMatMul", [noise(5, 2, 3), noise(5, 2, 4)], transA=1, transBatchA=1, transBatchB=1)
    ids, mask = RANDOM.integers(0, 2, (2, 5), "i4"), np.int32([[1] * 5, [1, 1, 0, 0, 0]])
    check(
        "EmbedLayerNormalization",
        [ids * 7, ids, noise(9, 24), noise(6, 24), noise(2, 24), row, noise(24), mask],
        3,
    )


MASKS = [
    None,
    np.int32([5, 3]),
    np.int32([5, 4, 1, 0]),
    np.int32([[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]]),
]


def test_attention(check):
    x, weights = noise(2, 5, 12), [noise(12, 36) / 3, noise(36)]
    for mask in MASKS:
        check("Attention", [x, *weights, mask], num_heads=3)
    check("Attention", [x, *weights, None, None, noise(1, 3, 5, 5)], num_heads=3, scale=0.2)
    check("Attention", [x, noise(12, 30) / 3, noise(30)], num_heads=3, qkv_hidden_sizes=[12, 12, 6])
    check("Attention", [x, *weights, None, noise(2, 2, 3, 4, 4)], 2, num_heads=3, unidirectional=1)


def test_multi_head_attention(check):
    q, k, v = noise(2, 3, 12), noise(2, 5, 12), noise(2, 5, 6)
    for mask in (MASKS[0], MASKS[1], MASKS[3]):
        check("MultiHeadAttention", [q, k, v, noise(30), mask, noise(2, 1, 3, 5)], num_heads=3)
    check("MultiHeadAttention", [q, noise(2, 3, 5, 4), noise(2, 3, 5, 4), noise(36)], num_heads=3)
    past = [noise(2, 3, 4, 4), noise(2, 3, 4, 4)]
    check(
        "MultiHeadAttention",
        [q, q + 1, q * 2, None, None, None, *past],
        3,
        num_heads=3,
        unidirectional=1,
    )


def angles(pairs):
    x = noise(20, pairs)
    return [np.cos(x), np.sin(x)]


def test_rotary_positions(check):
    places = RANDOM.integers(0, 20, (2, 5))
    for interleaved in (0, 1):
        check("RotaryEmbedding", [noise(2, 5, 24), places, *angles(4)], interleaved=interleaved)
        check(
            "RotaryEmbedding",
            [noise(2, 3, 5, 8), np.array([7]), *angles(2)],
            interleaved=interleaved,
            rotary_embedding_dim=4,
            num_heads=3,
        )


def test_grouped_attention(check):
    forms = [
        {},
        {"local_window_size": 2},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
    ]
    for (batch, length, past), packed, form in itertools.product(
        [(2, 5, 0), (2, 1, 6), (1, 3, 4)], [False, True], forms
    ):
        new = (
            [noise(batch, length, 128), None, None]
            if packed
            else [noise(batch, length, width) for width in (64, 32, 32)]
        )
        lengths = [np.full(batch, past + length - 1, "i4"), np.array(past + length, "i4")]
        given = [
            *new,
            *noise(2, batch, 2, past, 16),
            *lengths,
            *(angles(8) if "do_rotary" in form else []),
        ]
        check("GroupQueryAttention", given, 3, fed=9, num_heads=4, kv_num_heads=2, **form)


def test_packed_weights(check):
    for bits, k in itertools.product([4, 8], [96, 80]):
        packed, scales = RANDOM.integers(0, 256, (7, 3, 4 * bits), "u1"), noise(7, 3) / 9
        for zeros in (None, RANDOM.integers(0, 256, (7, 2 if bits == 4 else 3), "u1")):
            check(
                "MatMulNBits",
                [noise(2, 5, k), packed, scales, zeros, None, noise(7)],
                K=k,
                N=7,
                bits=bits,
                block_size=32,
            )


@pytest.mark.parametrize("extra", ["softcap", "smooth", "sinks", "bias"])
def test_grouped_attention_with_extras(check, extra):
    given = [
        noise(1, 3, 32),
        noise(1, 3, 16),
        noise(1, 3, 16),
        noise(1, 2, 0, 8),
        noise(1, 2, 0, 8),
        np.int32([2]),
        np.int32(3),
        None,
        None,
        None,
    ]
    given += [
        noise(1, 4, 3, 3) if extra == "bias" else None,
        noise(4) if extra == "sinks" else None,
    ]
    options = {"softcap": {"softcap": 0.5}, "smooth": {"smooth_softmax": 1}}.get(extra, {})
    check("GroupQueryAttention", given, 3, 5, num_heads=4, kv_num_heads=2, **options)


def steps(*shape, most=256):
    return RANDOM.integers(0, most, shape, "u1")


def test_fused_quantised_products(check):
    b, scales, zeros = steps(6, 5, most=64), abs(noise(5)), steps(5, most=64)
    check("DynamicQuantizeMatMul", [noise(2, 3, 6), b, scales, zeros, noise(5)])
    check(
        "MatMulIntegerToFloat",
        [steps(3, 6), b, np.float32(0.1), scales, np.uint8(9), zeros, noise(5)],
    )
    check(
        "QGemm",
        [steps(3, 6), np.float32(0.1), np.uint8(9), b.T, scales, zeros, np.int32([1, 2, 3, 4, 5])],
        transB=1,
        alpha=0.5,
    )


@pytest.mark.parametrize("zeros", [False, True])
def test_rows_of_a_packed_table(check, zeros):
    check(
        "GatherBlockQuantized",
        [steps(5, 32), np.int64([[4, 0, 4]]), noise(5, 4), steps(5, 2) if zeros else None],
        fed=2,
        block_size=16,
    )


def test_operators_on_steps(check):
    x, other, out = (
        [steps(2, 3, 5, 5), np.float32(scale), np.uint8(zero)]
        for scale, zero in [(0.0313, 120), (0.0171, 90), (0.0537, 100)]
    )
    check("QLinearAdd", [*x, *other, *out[1:]])
    check("QLinearMul", [*x, *other, *out[1:]])
    check("QLinearSigmoid", [*x, *out[1:]])
    check("QLinearLeakyRelu", [*x, *out[1:]], alpha=0.2)
    check("QLinearGlobalAveragePool", [*x, *out[1:]], channels_last=0)
    check("QLinearAveragePool", [*x, *out[1:]], kernel_shape=[3, 3])
    check("QLinearConcat", [*out[1:], *x, *other], fed=3, axis=1)
    check("QLinearSoftmax", [*x, np.float32(1 / 256), np.uint8(0)], axis=-1, opset=13)


def test_fused_convolution(check):
    given = [noise(1, 2, 5, 5), noise(3, 2, 3, 3), noise(3), noise(1, 3, 3, 3)]
    check("FusedConv", given, activation="Clip", activation_params=[-1.0, 1.0])
    check("FusedConv", given, activation="HardSwish")


def test_tokenizer(agrees):
    inputs = {"x": np.array([["a bc,, déf", ""], ["xyz", ",é q"]])}
    options = [
        {"separators": [" ", ",+"]},
        {"separators": [""]},
        {"tokenexp": "[a-z]|[a-z]+"},
        {"separators": [" "], "mincharnum": 2, "mark": 1},
    ]
    common = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"}
    nodes = [node("Tokenizer", ["x"], [f"y{i}"], **common | each) for i, each in enumerate(options)]
    agrees(saved(model_of(nodes, inputs, [n.output[0] for n in nodes])), inputs)


def test_a_quantised_lstm_is_near_onnx_runtimes(agrees):
    inputs, scale, zero = (
        {"x": noise(4, 2, 6)},
        np.full((2, 20), 0.01, "f4"),
        np.full((2, 20), 32, "u1"),
    )
    weights = {
        "w": steps(2, 6, 20, most=64),
        "r": steps(2, 5, 20, most=64),
        "b": noise(2, 40),
        "s": scale,
        "z": zero,
    }
    given = ["x", "w", "r", "b", "", "", "", "", "s", "z", "s", "z"]
    nodes = [
        node(
            "DynamicQuantizeLSTM",
            given,
            ["y"],
            domain="com.microsoft",
            hidden_size=5,
            direction="bidirectional",
        )
    ]
    agrees(
        saved(model_of(nodes, inputs, ["y"], weights)), inputs, 4 / 255
    )  # the peer's own rounding


@pytest.mark.parametrize("layout", [0, 1])
def test_rotary_positions_in_time_height_and_width(check, layout):
    positions, options = RANDOM.integers(0, 9, (3, 2, 5)), {"mrope_layout": layout, "num_heads": 2}
    given = [noise(2, 5, 32), positions, noise(9, 8), noise(9, 8)]
    check("MRotaryEmbedding", given, 1, 2, mrope_section=[4, 3, 1], **options)
    given = [noise(2, 3, 5, 16), positions, noise(9, 4), noise(9, 4)]
    options |= {"num_heads": 3, "rotary_embedding_dim": 8, "interleaved": 1}
    check("MRotaryEmbedding", given, 1, 2, mrope_section=[2, 1, 1], **options)


@pytest.mark.parametrize("room", [3, 5])
def test_a_cache_that_keeps_only_a_window(device, room):
    """Each side is fed its own caches, since what lies after the rows in use is not specified."""
    attend = node(
        "GroupQueryAttention",
        ["q", "k", "v", "past_k", "past_v", "last", "total"],
        ["y", "present_k", "present_v"],
        domain="com.microsoft",
        num_heads=2,
        kv_num_heads=1,
        local_window_size=3,
        sliding_window_cache=1,
    )
    ours = theirs = dict.fromkeys(["present_k", "present_v"], np.zeros((1, 1, room, 8), "f4"))
    total = 0
    for count in [2, 1, 1, 7, 1, 1, 2]:
        total += count
        new = {"q": noise(1, count, 16), "k": noise(1, count, 8), "v": noise(1, count, 8)}
        new |= {"last": np.int32([total - 1]), "total": np.array(total, "i4")}
        fed = [new | {f"past_{c}": side[f"present_{c}"] for c in "kv"} for side in (ours, theirs)]
        path = saved(model_of([attend], fed[0], attend.output))
        ours, theirs = run(path, fed[0], "--device", device), reference(path, fed[1])
        np.testing.assert_allclose(ours["y"], theirs["y"], 0, 1e-5)
        assert ours["present_k"].shape == theirs["present_k"].shape
        used = np.s_[:, :, : min(total, 3)]
        np.testing.assert_array_equal(ours["present_k"][used], theirs["present_k"][used])


def test_layers_of_hybrid_decoders(check):
    x = noise(2, 5, 12)
    check("GatedAdd", [x, noise(2, 5, 12), noise(2, 5, 1)])
    check("GatedRMSNorm", [x, noise(4), noise(2, 5, 12)])
    check("GatedRMSNorm", [x / 100, noise(12), noise(2, 5, 12)], activation="sigmoid")
    check("LinearAttentionGate", [x, noise(12), noise(12), noise(2, 5, 12)], 2)
    given = [x, noise(5, 1, 3), noise(5), noise(2, 5, 2)]
    check("CausalConvWithState", given, 2, ndim=1, activation="silu", state_window=0)
    for queries, keys, values in [(2, 2, 2), (4, 2, 2), (2, 2, 4)]:
        given = [noise(2, 5, heads * 3) / 2 for heads in (queries, keys, values)]
        given += [noise(2, values, 3, 3), -abs(noise(2, 5, values)), abs(noise(2, 5, values)) / 3]
        check("LinearAttention", given, 2, 3, q_num_heads=queries, kv_num_heads=values)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702}


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize(
    "activation",
    [
        *({"activation_type": name} for name in ["relu", "gelu", "silu", "identity"]),
        SWIGLU,
        SWIGLU | {"activation_beta": 1.0, "swiglu_limit": 2.0},
    ],
    ids=str,
)
def test_experts(check, activation, normalize):
    up = 12 if "swiglu_fusion" in activation else 6
    given = [
        noise(2, 3, 8),
        noise(6, 4),
        noise(4, up, 8),
        noise(4, up),
        noise(4, 8, 6),
        noise(4, 8),
    ]
    check("MoE", given, 1, 2, k=2, normalize_routing_weights=normalize, **activation)


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 16, False), (4, 16, True), (4, 0, False), (4, 0, True), (8, 0, False), (8, 0, True)],
)
def test_quantised_experts(check, bits, block, zeros, normalize):
    def layer(n, k):
        blocks = (k // block,) if block else ()
        points = (3, n, -(-k // block * bits // 8)) if block else (3, n * bits // 8)
        return (
            RANDOM.integers(0, 256, (3, n, k * bits // 8), "u1"),
            abs(noise(3, n, *blocks)) / 2**bits,
            noise(3, n),
            RANDOM.integers(0, 256, points, "u1") if zeros else None,
        )

    up, down = layer(64, 64), layer(64, 32)
    given = [noise(5, 64), noise(5, 3), *up[:3], *down[:3], None, None, None, up[3], down[3]]
    options = {"expert_weight_bits": bits, "normalize_routing_weights": normalize} | SWIGLU
    check("QMoE", given, 1, 2, k=2, **options, **{"block_size": block} if block else {})
