"""Each family against transformers: on small random configurations, and on published models."""

import os
import shutil
from pathlib import Path

import hub
import numpy as np
import onnxruntime
import pytest
import soundfile
from harness import ROOT, lua, output_of, tshell
from PIL import Image
from pretrained_tools import result_of, write_json

pytestmark = pytest.mark.full

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(3, 90, (2, 12))
SMALL = {
    "vocab_size": 90,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = SMALL | {"num_key_value_heads": 2, "max_position_embeddings": 64}
OLD_CONTEXT = {"rope_theta": 500.0, "original_max_position_embeddings": 16, "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0}
GPT2 = {"vocab_size": 90, "n_embd": 32, "n_layer": 2, "n_head": 2}
DISTIL = {"vocab_size": 90, "dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 2]}
VIT = SMALL | {"image_size": 32, "patch_size": 8}


def random_model(name, config):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**config)).eval()
    for name, x in model.state_dict().items():
        if x.is_floating_point():
            is_gain = x.ndim == 1 and name.endswith(("weight", "running_var"))
            x.copy_(torch.randn_like(x) * 0.15 + is_gain)
    model.save_pretrained("m")
    return model


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=2e-4 * abs(np.asarray(expected)).max())


def assert_same_outputs(model, inputs, real=...):
    """Also as ONNX Runtime runs the file that tshell saves of it."""
    import torch

    np.savez("in.npz", **inputs)
    with torch.no_grad():
        expected = model(**{name: torch.tensor(x) for name, x in inputs.items()})
    output_of("""local m = ts.open("m"); ts.save("m.onnx", m)
      local inputs = {}
      for name, x in pairs(m:example_inputs{batch = 2}) do inputs[name] = x end
      for name, x in pairs(ts.open("in.npz")) do inputs[name] = x:read() end
      ts.save("all.npz", inputs); ts.save("out.npz", m:run(inputs))""")
    got = np.load("out.npz")
    names = [name for name in expected if torch.is_tensor(expected[name])]
    exported = onnxruntime.InferenceSession("m.onnx").run(names, dict(np.load("all.npz")))
    for name, theirs in zip(names, exported, strict=True):
        assert_close(got[name][real], expected[name].numpy()[real])
        assert_close(theirs[real], expected[name].numpy()[real])


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("LlamaForCausalLM", DECODER | {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
        ("LlamaForCausalLM", DECODER | {"rope_parameters": OLD_CONTEXT | LLAMA3}),
        ("LlamaForCausalLM", DECODER | {"rope_parameters": OLD_CONTEXT | {"rope_type": "yarn"}}),
        ("LlamaForCausalLM", DECODER | {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
        ("MistralForCausalLM", DECODER | {"sliding_window": 5}),
        ("MistralForCausalLM", DECODER | {"sliding_window": None}),
        ("Qwen2ForCausalLM", DECODER | {"tie_word_embeddings": True}),
        (
            "Qwen2ForCausalLM",
            DECODER | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
        ),
        ("Qwen3ForCausalLM", DECODER | {"head_dim": 16}),
        ("GPT2LMHeadModel", GPT2),
        (
            "GPT2LMHeadModel",
            GPT2 | {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False},
        ),
    ],
)
def test_decoders(name, config):
    import torch

    model = random_model(name, config)
    mask = np.array([[1] * 12, [0] * 3 + [1] * 9])
    inputs = {
        "input_ids": IDS,
        "attention_mask": mask,
        "position_ids": np.maximum(mask.cumsum(1) - 1, 0),
    }
    assert_same_outputs(model, inputs, mask == 1)
    for theirs, ours in [
        ({}, {}),
        ({"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}, None),
        ({"num_beams": 3, "repetition_penalty": 1.3}, {"beams": 3, "repetition_penalty": 1.3}),
    ]:
        options = lua((theirs if ours is None else ours) | {"max_new_tokens": 14})
        expected = model.generate(torch.tensor(IDS[:1]), max_new_tokens=14, **theirs)[0, 12:]
        got = result_of(f"return (ts.generate(ts.open('m'), {lua(IDS[0].tolist())}, {options}))")
        assert got == expected.tolist(), theirs


@pytest.mark.parametrize(
    "head",
    [
        "Model",
        "ForSequenceClassification",
        "ForMaskedLM",
        "ForTokenClassification",
        "ForQuestionAnswering",
    ],
)
@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta"])
def test_encoders(family, head):
    model = random_model(family + head, DISTIL if family == "DistilBert" else SMALL)
    mask = np.array([[1] * 12, [1] * 8 + [0] * 4])
    inputs = {"input_ids": np.where(mask, IDS, 1), "attention_mask": mask}
    if family == "Bert":
        inputs["token_type_ids"] = IDS % 2
    assert_same_outputs(model, inputs)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("ViTModel", VIT | {"qkv_bias": False}),
        ("ViTForImageClassification", VIT),
        (
            "ResNetModel",
            RESNET
            | {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "silu"},
        ),
        (
            "ResNetForImageClassification",
            RESNET | {"downsample_in_bottleneck": True, "hidden_act": "silu"},
        ),
    ],
)
def test_pictures(name, config):
    pixels = RANDOM.normal(size=(2, 3, 32, 32)).astype("f4")
    assert_same_outputs(random_model(name, config), {"pixel_values": pixels})


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("LlamaForCausalLM", DECODER),
        ("MistralForCausalLM", DECODER | {"sliding_window": 5}),
        ("Qwen2ForCausalLM", DECODER | {"tie_word_embeddings": True}),
        ("Qwen3ForCausalLM", DECODER | {"head_dim": 16}),
        ("GPT2LMHeadModel", GPT2),
        ("BertForMaskedLM", SMALL),
        ("RobertaForSequenceClassification", SMALL),
        ("DistilBertForMaskedLM", DISTIL),
        ("ViTForImageClassification", VIT),
        ("ResNetForImageClassification", RESNET),
    ],
)
def test_fine_tuning_follows_transformers(name, config):
    import torch

    model = random_model(name, config)
    inputs = {"input_ids": IDS}
    if "Image" in name:
        inputs = {"pixel_values": np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype("f4")}
    elif "ert" in name:
        inputs["attention_mask"] = np.ones_like(IDS)
    if name.startswith("Bert"):
        inputs["token_type_ids"] = IDS % 2
    given = {key: torch.tensor(x) for key, x in inputs.items()}
    targets = torch.randn_like(model(**given).logits)
    np.savez("in.npz", **inputs)
    np.save("targets.npy", targets.numpy())
    optimiser, expected = torch.optim.SGD(model.parameters(), 0.02), []
    for _ in range(4):
        optimiser.zero_grad()
        loss = ((model(**given).logits - targets) ** 2).mean()
        loss.backward()
        optimiser.step()
        expected.append(loss.item())
    losses, count = result_of("""local m, inputs, count = ts.open('m'), {}, 0
      for name, x in pairs(ts.open('in.npz')) do inputs[name] = x:read() end
      for _, x in m:trainable_parameters() do count = count + x.size end
      local h = ts.fit(m, {inputs = inputs, targets = ts.open('targets.npy'), loss = ts.mse_loss, epochs = 4,
        optimizer = ts.optim.SGD{lr = 0.02}, shuffle = false})
      return {h.loss, count}""")
    assert count == sum(x.numel() for x in model.parameters())
    np.testing.assert_allclose(losses, expected, 2e-4)


def test_a_query_with_passages_and_a_fixed_length():
    from pretrained_tools import byte_tokenizer

    model = random_model(
        "BertForSequenceClassification", SMALL | {"vocab_size": 258, "num_labels": 1}
    )
    tok, passages = byte_tokenizer(), ["a", "longer"]
    tok.save("m/tokenizer.json")
    import torch

    pairs = [tok.encode("q", passage) for passage in passages]
    logits = [
        model(torch.tensor([e.ids]), token_type_ids=torch.tensor([e.type_ids])).logits
        for e in pairs
    ]
    for change in ["", ":with_sizes{batch_size = 1, sequence_length = 16}"]:
        got = result_of(f"return ts.open('m'){change}:classify('q', {{pair = {lua(passages)}}})")
        assert_close([labels[0]["score"] for labels in got], [x.sigmoid().item() for x in logits])


def test_a_pytorch_file():
    import torch

    model = random_model("BertModel", SMALL)
    os.remove("m/model.safetensors")
    torch.save(model.state_dict(), "m/pytorch_model.bin")
    assert_same_outputs(
        model, {"input_ids": IDS, "attention_mask": IDS * 0 + 1, "token_type_ids": IDS * 0}
    )


@pytest.mark.parametrize(
    "kind", ["ViT", "DeiT", "Siglip", "ConvNext", "CLIP", "Bit", "MobileNetV1", "MobileNetV2"]
)
def test_image_processors(kind):
    import transformers

    random_model("ResNetModel", RESNET)
    photo = Image.fromarray(RANDOM.integers(0, 256, (301, 450, 3), "u1"))
    photo.save("a.png")
    for settings in [{}, {"size": 240, "resample": 1}]:
        Path("m/preprocessor_config.json").unlink(missing_ok=True)
        write_json(
            "m/preprocessor_config.json", image_processor_type=f"{kind}ImageProcessor", **settings
        )
        peer = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained("m")
        output_of("ts.save('x.npy', ts.open('m'):preprocess('a.png').pixel_values)")
        np.testing.assert_allclose(np.load("x.npy"), peer(photo)["pixel_values"], atol=1e-5)


@pytest.fixture
def cache(monkeypatch):
    """tshell and transformers share it."""
    monkeypatch.setenv("HF_HUB_CACHE", str(hub.FOLDER / "hub"))


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["What a wonderful film!", "Dull, and far too long. Ångström 東京", "", "word " * 600]


def replies_of_transformers(system, questions, count):
    import torch

    model, tokenizer = hub.pretrained("AutoModelForCausalLM", SMOL).float(), hub.tokenizer(SMOL)
    messages = [{"role": "system", "content": system}]
    for question in questions:
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        made = model.generate(torch.tensor([ids]), max_new_tokens=count)[0, len(ids) :]
        messages.append(
            {"role": "assistant", "content": tokenizer.decode(made, skip_special_tokens=True)}
        )
    return [message["content"] for message in messages[2::2]]


def test_smollm2(cache):
    questions = ["What is the capital of France?", "And of Japan? Write it in kanji."]
    got = result_of(f"""local m = ts.open("hf://{SMOL}", {{variant = "safetensors"}})
      local chat = ts.chat(m, {{system = "Be brief.", max_new_tokens = 16}})
      return {{chat{lua(questions[0])}, chat{lua(questions[1])}}}""")
    assert got == replies_of_transformers("Be brief.", questions, 16)


def test_distilgpt2(cache):
    name = "distilbert/distilgpt2"
    ids = hub.tokenizer(name)("The best way to learn is", return_tensors="pt").input_ids
    expected = hub.pretrained("AutoModelForCausalLM", name).generate(ids, max_new_tokens=12)
    code = "return ts.generate(m, m.tokenizer:encode('The best way to learn is'), {max_new_tokens = 12})"
    got = result_of(f"local m = ts.open('hf://{name}', {{variant = 'safetensors'}}); {code}")
    assert got == expected[0, ids.shape[1] :].tolist()


def embeddings_of_transformers(texts):
    import torch

    batch = hub.tokenizer(MINILM)(
        texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        states = hub.pretrained("AutoModel", MINILM)(**batch).last_hidden_state
    return torch.nn.functional.normalize((states * batch.attention_mask[..., None]).sum(1)).numpy()


def test_embeddings(cache):
    expected = embeddings_of_transformers(TEXTS)
    assert_close(result_of(f"return ts.open('hf://{MINILM}'):embed{lua(TEXTS)}"), expected)
    export = f"ts.open('hf://Xenova/all-MiniLM-L6-v2'):embed({lua(TEXTS)}, {{normalize = true, max_length = 256}})"
    assert_close(result_of("return " + export), expected)


def assert_same_labels(got, model, inputs):
    chances = model(**inputs).logits.softmax(-1).detach()
    for ours, row in zip(got, chances, strict=True):
        scores, ids = row.topk(min(5, len(row)))
        assert [entry["label"] for entry in ours[:5]] == [
            model.config.id2label[int(i)] for i in ids
        ]
        assert_close([entry["score"] for entry in ours[:5]], scores.numpy())


def test_labels_of_texts(cache):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    got = result_of(f"return ts.open('hf://{name}'):classify{lua(TEXTS)}")
    batch = hub.tokenizer(name)(TEXTS, padding=True, truncation=True, return_tensors="pt")
    batch.pop("token_type_ids", None)
    assert_same_labels(got, hub.pretrained("AutoModelForSequenceClassification", name), batch)


@pytest.mark.parametrize(
    ("name", "kind"), [("microsoft/resnet-50", "ConvNext"), ("google/vit-base-patch16-224", "ViT")]
)
def test_labels_of_photos(cache, name, kind):
    import sklearn.datasets
    import transformers

    path = Path(sklearn.datasets.__file__).parent / "images" / "flower.jpg"
    got = result_of(f"return ts.open('hf://{name}'):classify{lua(str(path.with_name('fl*.jpg')))}")
    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(
        name, cache_dir=hub.FOLDER / "hub"
    )
    inputs = processor(Image.open(path), return_tensors="pt")
    assert_same_labels(got, hub.pretrained("AutoModelForImageClassification", name), inputs)


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "FacebookAI/roberta-base", "google-bert/bert-base-cased"]
)
def test_folders_without_a_tokenizer_json(name):
    import transformers
    from pretrained_tools import Llama

    Llama("m", max_position_embeddings=9999)
    is_bert = "bert-base" in name
    for file in "tokenizer.json", "tokenizer_config.json":
        os.remove(f"m/{file}")
    for file in ["vocab.txt"] if is_bert else ["vocab.json", "merges.txt"]:
        shutil.copyfile(hub.file_of(name, file), f"m/{file}")
    kind = "Bert" if is_bert else "Roberta" if "roberta" in name else "GPT2"
    write_json("m/tokenizer_config.json", tokenizer_class=f"{kind}Tokenizer", do_lower_case=False)
    peer = getattr(transformers, f"{kind}Tokenizer").from_pretrained("m")
    texts = [*TEXTS[:3], f"a {peer.mask_token or peer.eos_token} b"]
    assert result_of(f"return ts.open('m').tokenizer:encode{lua(texts)}") == peer(texts).input_ids


WHISPER = "openai/whisper-tiny"


def transcribed(sound, **options):
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(WHISPER, cache_dir=hub.FOLDER / "hub")
    whole = {"truncation": False, "padding": "longest"} if len(sound) > 30 * 16000 else {}
    features = processor(sound, sampling_rate=16000, return_tensors="pt", **whole).input_features
    made = hub.pretrained("WhisperForConditionalGeneration", WHISPER).generate(features, **options)
    return made, lambda ids: processor.decode(ids, skip_special_tokens=True).strip()


def test_whisper(cache, corpus):
    path = corpus / "models" / "silero-vad" / "test.wav"
    sound, _ = soundfile.read(path, dtype="f4")
    soundfile.write("short.wav", sound[:160000], 16000, "FLOAT")
    short, text, segments = result_of(f"""local m = ts.open("hf://{WHISPER}")
      return {{m:transcribe("short.wav"), m:transcribe({lua(path)}, {{timestamps = true}})}}""")
    made, decode = transcribed(sound[:160000])
    assert short == decode(made[0])
    made, decode = transcribed(sound, return_timestamps=True, return_segments=True)
    assert text == decode(made["sequences"][0])
    theirs = made["segments"][0]
    assert [s["text"] for s in segments] == [decode(s["tokens"]) for s in theirs]
    times = np.minimum([[float(s["start"]), float(s["end"])] for s in theirs], len(sound) / 16000)
    np.testing.assert_allclose([[s["start"], s["stop"]] for s in segments], times, atol=1e-6)


def test_asking_ones_own_documents(cache):
    """The example, with each of its steps done again by transformers."""
    import pandas

    examples = ROOT / "examples"
    done = tshell("ask.lua", cwd=examples)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.strip().split("\n> ")
    questions, replies = zip(
        *(turn.removeprefix("> ").split("\n", 1) for turn in lines), strict=True
    )
    made, decode = transcribed(soundfile.read(examples / "question.ogg", dtype="f4")[0])
    assert len(questions) == 3 and questions[2] == decode(made[0])
    notes = pandas.read_csv(examples / "notes.csv").text.tolist()
    likeness = embeddings_of_transformers(list(questions)) @ embeddings_of_transformers(notes).T
    prompts = [
        "Notes:\n" + "\n".join(notes[i] for i in np.argsort(-row)[:2]) + f"\n\nQuestion: {question}"
        for question, row in zip(questions, likeness, strict=True)
    ]
    expected = replies_of_transformers("Answer from the notes, in one sentence.", prompts, 40)
    assert [reply.strip() for reply in replies] == [reply.strip() for reply in expected]
    code = [
        line
        for line in (examples / "ask.lua").read_text().splitlines()
        if line and line[:2] != "--"
    ]
    assert len(code) <= 30
