"""Caches that grow in place, and attention over them, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from harness import output_of
from onnx import TensorProto, helper
from onnx_tools import model_of, node, saved

HEADS, GROUPS, DEPTH, WORDS = 6, 2, 16, 50
TOKENS = np.random.default_rng(0).integers(0, WORDS, (2, 700))


def grouped(**options):
    lengths = ["past_key", "past_value", "lasts", "total", "cos", "sin"]
    if options.pop("biased", False):
        lengths += ["", "bias"]
    return [
        node("ReduceSum", ["attention_mask", "one"], ["counts"], keepdims=0),
        node("Sub", ["counts", "one"], ["last_places"]),
        node("Cast", ["last_places"], ["lasts"], to=TensorProto.INT32),
        node("ReduceMax", ["counts"], ["longest"], keepdims=0),
        node("Cast", ["longest"], ["total"], to=TensorProto.INT32),
        node("Shape", ["input_ids"], ["new"], start=1),
        node("Shape", ["attention_mask"], ["all"], start=1),
        node("Concat", ["one", "one", "new", "all"], ["bias_shape"], axis=0),
        node("Slice", ["slopes", "zero", "all"], ["slope"]),
        node("Expand", ["slope", "bias_shape"], ["bias"]),
        node(
            "GroupQueryAttention",
            ["q", "k", "v", *lengths],
            ["mixed", "present_key", "present_value"],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=GROUPS,
            do_rotary=1,
            **options,
        ),
    ]


def standard():
    return [
        node(
            "Attention",
            ["q", "k", "v", "", "past_key", "past_value"],
            ["mixed", "present_key", "present_value"],
            q_num_heads=HEADS,
            kv_num_heads=GROUPS,
        )
    ]


def joined():
    nodes = []
    for x, name in [("k", "key"), ("v", "value")]:
        nodes += [
            node("Reshape", [x, "split"], [x + "_split"]),
            node("Transpose", [x + "_split"], [x + "_heads"], perm=[0, 2, 1, 3]),
            node("Concat", ["past_" + name, x + "_heads"], ["present_" + name], axis=-2),
        ]
    return nodes + [
        node("Reshape", ["q", "split"], ["q_split"]),
        node("Transpose", ["q_split"], ["q_heads"], perm=[0, 2, 1, 3]),
        node("Attention", ["q_heads", "present_key", "present_value"], ["heads"]),
        node("Transpose", ["heads"], ["tokens"], perm=[0, 2, 1, 3]),
        node("Reshape", ["tokens", "merge"], ["mixed"]),
    ]


KINDS = {
    "grouped": grouped,
    "interleaved": lambda: grouped(rotary_interleaved=1, scale=0.4),
    "biased": lambda: grouped(biased=True),
    "window": lambda: grouped(local_window_size=140),
    "capped": lambda: grouped(softcap=2.0),
    "standard": standard,
    "joined": joined,
}


def decoder(kind):
    random = np.random.default_rng(1)
    angles = np.outer(np.arange(1024), 0.6 ** np.arange(DEPTH // 2))
    tables = {"q": HEADS, "k": GROUPS, "v": GROUPS}
    weights = {f"{x}_table": random.standard_normal((WORDS, n * DEPTH)) for x, n in tables.items()}
    weights |= {"head": random.standard_normal((HEADS * DEPTH, WORDS)), "slopes": angles[:, 7] / 9}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    weights = {name: x.astype("f4") for name, x in weights.items()}
    weights |= {"zero": [0], "one": [1], "split": [0, 0, -1, DEPTH], "merge": [0, 0, -1]}
    nodes = [node("Gather", [f"{x}_table", "input_ids"], [x]) for x in tables]
    nodes += [*KINDS[kind](), node("MatMul", ["mixed", "head"], ["logits"])]
    cache = np.zeros(0, "f4")
    inputs = {"input_ids": TOKENS, "attention_mask": TOKENS, "past_key": cache, "past_value": cache}
    shapes = dict.fromkeys(["past_key", "past_value"], ["batch", GROUPS, "past", DEPTH])
    shapes |= {"input_ids": ["batch", "new"], "attention_mask": ["batch", "all"]}
    model = model_of(nodes, inputs, ["logits"], weights, 23, shapes)
    for name in ["present_key", "present_value"]:
        shape = ["batch", GROUPS, "all", DEPTH]
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return saved(model)


def replay(path, pieces):
    """The logits after each piece of tokens, and the last keys."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    keys = values = np.zeros((len(pieces[0]), GROUPS, 0, DEPTH), "f4")
    found = []
    for ids in pieces:
        mask = np.ones((len(ids), keys.shape[2] + ids.shape[1]), "i8")
        inputs = {"input_ids": ids, "attention_mask": mask, "past_key": keys, "past_value": values}
        logits, keys, values = session.run(None, inputs)
        found.append(logits)
    return np.concatenate(found, 1), keys


def assert_file_holds(path, expected):
    np.testing.assert_allclose(np.load(path), expected, 0, 2e-5 * abs(expected).max())


START = """local m, tokens = ts.open('model.onnx'), ts.open('tokens.npy')
local function feed(model, first, last) return model(tokens[(':, %d:%d'):format(first, last)]) end
m:enable_statefulness(tokens.shape[0])
"""


@pytest.mark.parametrize(
    "kind, cuts, batch",
    [(kind, [0, 126, 127, 128, 129, 132, 200, 201, 520, 521, 523], 1) for kind in KINDS]
    + [("grouped", [0, 130, 131, 132], 2), ("joined", [0, 1, 2, 3, 9], 2)],
)
def test_a_sequence_in_pieces(kind, cuts, batch):
    """Over the ends of chunks of keys, and of the cache's room."""
    path, tokens = decoder(kind), TOKENS[:batch]
    np.save("tokens.npy", tokens)
    feeds = ", ".join(f"feed(m, {a}, {b})" for a, b in zip(cuts, cuts[1:]))
    output_of(f"{START} ts.save('y.npy', ts.concat({{{feeds}}}, 1)); ts.save('k.npy', m.past_key)")
    logits, keys = replay(path, [tokens[:, a:b] for a, b in zip(cuts, cuts[1:])])
    assert_file_holds("y.npy", logits)
    assert_file_holds("k.npy", keys)


@pytest.mark.parametrize("kind", ["grouped", "joined"])
def test_those_who_share_a_cache_do_not_see_each_other(kind):
    """ts.generate goes on from the states and leaves them, and a state that is read may be written."""
    path, tokens = decoder(kind), TOKENS[:1]
    np.save("tokens.npy", tokens)
    made = output_of(
        START
        + """feed(m, 0, 10); feed(m, 10, 11)
        local read = m:run({input_ids = tokens[':, 11:12']}, {outputs = {'present_key'}}).present_key
        read[':'] = 0
        local ids = ts.generate(m, tokens['0, 100:105'], {max_new_tokens = 4})
        ts.save('y.npy', feed(m, 12, 14))
        m.past_key[':, :, 0'] = 7
        feed(m, 14, 15)
        assert(m.past_key[':, :, 0']:min() == 7)
        print(table.concat(ids:totable(), ' '))"""
    )
    pieces = [tokens[:, :10], tokens[:, 10:11], tokens[:, 11:12]]
    assert_file_holds("y.npy", replay(path, [*pieces, tokens[:, 12:14]])[0][:, 12:])
    pieces.append(tokens[:, 100:105])
    for _ in range(4):
        pieces.append(replay(path, pieces)[0][:, -1:].argmax(-1))
    assert made == " ".join(str(ids.item()) for ids in pieces[4:])


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("depth, heads, groups", [(5, 7, 1), (40, 8, 2), (64, 3, 3)])
def test_a_few_queries_over_many_keys(depth, heads, groups):
    """One row of the mask hides a whole chunk of keys, some of which are NaN, and one hides all."""
    random = np.random.default_rng(depth)
    q = random.standard_normal((2, heads, 3, depth)).astype("f4")
    k, v = random.standard_normal((2, 2, groups, 300, depth)).astype("f4")
    mask = random.random((3, 300)) < 0.7
    mask[:, 17] = mask[1, :256] = mask[2] = False
    scores = np.where(mask, q @ k.repeat(heads // groups, 1).mT.astype("f8") / depth**0.5, -np.inf)
    shares = np.exp(scores) / np.maximum(np.exp(scores).sum(-1, keepdims=True), 1e-300)
    k[:, :, 17] = np.nan
    np.savez("in.npz", q=q, k=k, v=v, mask=mask)
    output_of(
        """local d = ts.open('in.npz')
        ts.save('y.npy', ts.attention(d.q:read(), d.k:read(), d.v:read(), {mask = d.mask:read()}))"""
    )
    assert_file_holds("y.npy", shares @ v.repeat(heads // groups, 1))
