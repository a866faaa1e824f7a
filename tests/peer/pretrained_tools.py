"""A tiny Llama with random weights in a folder, and what it computes, in NumPy."""

import json
from pathlib import Path

import numpy as np
from harness import output_of
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WIDTH, HEADS, KV_HEADS, DEPTH, INNER, LAYERS = 32, 2, 1, 16, 64, 2
END = 257


def result_of(code, **options):
    """What a Lua chunk returns, through JSON."""
    return json.loads(output_of(f"ts.json((function() {code} end)())", **options))


def write_json(path, **entries):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | entries))


def byte_tokenizer():
    """Each byte is a token, so a model can make half a character."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tok = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tok.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tok.decoder = decoders.ByteLevel()
    tok.add_special_tokens(["<|start|>", "<|end|>"])
    return tok


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def rotated(x):
    angles = np.arange(x.shape[1])[:, None] * 1e4 ** -(np.arange(0, DEPTH, 2) / DEPTH)
    pairs = (x[..., : DEPTH // 2] + 1j * x[..., DEPTH // 2 :]) * np.exp(1j * angles)
    return np.concatenate([pairs.real, pairs.imag], -1)


class Llama:
    def __init__(self, folder="llama", seed=0, **config):
        random = np.random.default_rng(seed)
        self.folder, self.tokenizer = Path(folder), byte_tokenizer()
        shapes = {
            "model.embed_tokens": (258, WIDTH),
            "model.norm": (WIDTH,),
            "lm_head": (258, WIDTH),
        }
        for i in range(LAYERS):
            for name, shape in {
                "input_layernorm": (WIDTH,),
                "post_attention_layernorm": (WIDTH,),
                "self_attn.q_proj": (HEADS * DEPTH, WIDTH),
                "self_attn.k_proj": (KV_HEADS * DEPTH, WIDTH),
                "self_attn.v_proj": (KV_HEADS * DEPTH, WIDTH),
                "self_attn.o_proj": (WIDTH, HEADS * DEPTH),
                "mlp.gate_proj": (INNER, WIDTH),
                "mlp.up_proj": (INNER, WIDTH),
                "mlp.down_proj": (WIDTH, INNER),
            }.items():
                shapes[f"model.layers.{i}.{name}"] = shape
        self.weights = {
            f"{name}.weight": random.normal(len(shape) == 1, 0.25, shape).astype("f4")
            for name, shape in shapes.items()
        }
        write_json(
            self.folder / "config.json",
            **{
                "model_type": "llama",
                "architectures": ["LlamaForCausalLM"],
                "hidden_size": WIDTH,
                "intermediate_size": INNER,
                "num_attention_heads": HEADS,
                "num_key_value_heads": KV_HEADS,
                "num_hidden_layers": LAYERS,
                "vocab_size": 258,
                "max_position_embeddings": 400,
                "rope_scaling": None,
            }
            | config,
        )
        write_json(self.folder / "generation_config.json", eos_token_id=END)
        write_json(
            self.folder / "tokenizer_config.json", chat_template=TEMPLATE, eos_token="<|end|>"
        )
        self.tokenizer.save(str(self.folder / "tokenizer.json"))
        save_file(self.weights, self.folder / "model.safetensors")

    def states(self, ids):
        def weight(name):
            return self.weights[f"{prefix}.{name}.weight"].astype("f8")

        def heads(name):
            y = normal @ weight(f"self_attn.{name}_proj").T
            return y.reshape(len(ids), -1, DEPTH).transpose(1, 0, 2)

        x = self.weights["model.embed_tokens.weight"][ids].astype("f8")
        for layer in range(LAYERS):
            prefix = f"model.layers.{layer}"
            normal = rms_norm(x, weight("input_layernorm"))
            scores = rotated(heads("q")) @ rotated(heads("k")).transpose(0, 2, 1) / DEPTH**0.5
            chances = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
            mixed = chances / chances.sum(-1, keepdims=True) @ heads("v")
            x = x + mixed.transpose(1, 0, 2).reshape(len(ids), -1) @ weight("self_attn.o_proj").T
            normal = rms_norm(x, weight("post_attention_layernorm"))
            gate = normal @ weight("mlp.gate_proj").T
            inner = gate / (1 + np.exp(-gate)) * (normal @ weight("mlp.up_proj").T)
            x = x + inner @ weight("mlp.down_proj").T
        return rms_norm(x, self.weights["model.norm.weight"])

    def logits(self, ids):
        return self.states(ids) @ self.weights["lm_head.weight"].T

    def greedy(self, ids, count, *changes):
        made = []
        while len(made) < count and END not in made:
            logits = self.logits([*ids, *made])[-1]
            for change in changes:
                change(logits, [*ids, *made], made)
            made.append(int(logits.argmax()))
        return made

    def prompt(self, messages):
        turns = "".join(f"<|start|>{role}\n{content}<|end|>" for role, content in messages)
        return self.tokenizer.encode(turns + "<|start|>assistant\n").ids

    def reply(self, messages, count):
        return self.tokenizer.decode(self.greedy(self.prompt(messages), count))
