"""tokenizer.json, against the tokenizers package."""

import json
import random
from pathlib import Path

import hub
import pytest
from harness import ROOT, error_of, lua, output_of, tshell
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre

TEXTS = [
    "",
    " ",
    "Hello, world! It's 2024: don't   stop... I'LL pay $3.50 (or €4).",
    "  leading, trailing  \n\n\tand\r\nbetween   ",
    "Café naïve Ångström İstanbul STRASSE ΣΊΣΥΦΟΣ ǅ ﬁ ½ ① ｆｕｌｌ cafe\u0301",
    "👩‍👩‍👧 🇯🇵 👍🏽 ❤️ \U0001f9cc",
    "東京タワーは333メートル。漢字 한국어 ﾊﾟﾝ ไทยน้ำ हिन्दी العربية",
    "a\u00a0b\u2003c\u200bd\u00ade\x00f\x07g\ufeffh\ufffd\u3000 ▁x",
    "x" * 150 + " " + "ab" * 300,
    "<s>a</s> b <mask> c[MASK]d <extra_id_0>e<|endoftext|> word words sword Hello HELLO <unk>",
]


def texts():
    chance, letters = random.Random(0), "".join(TEXTS[:8]) + " " * 40
    return TEXTS + ["".join(chance.choices(letters, k=chance.randrange(30))) for _ in range(300)]


SCRIPT = """local json = require("tshell.base.json")
local tok, cases = ts.open(arg[1]), json.read("cases.json")
for i, case in ipairs(cases) do
  local ids = tok:encode(case.text)
  print(json.encode{ids, tok:encode(case.text, {special = false, pair = cases[i % #cases + 1].text}),
    tok:decode(ids), tok:decode(case.ids, {special = true})})
end"""


def assert_as_tokenizers(path):
    peer, chance, cases = Tokenizer.from_file(str(path)), random.Random(0), texts()
    drawn = [chance.choices(range(peer.get_vocab_size()), k=9) for _ in cases]
    Path("cases.json").write_text(json.dumps([{"text": t, "ids": i} for t, i in zip(cases, drawn)]))
    done = tshell("-", path, stdin=SCRIPT)
    assert done.returncode == 0, done.stderr
    for i, (text, line) in enumerate(zip(cases, done.stdout.rstrip("\n").split("\n"), strict=True)):
        ids, pair = peer.encode(text).ids, cases[(i + 1) % len(cases)]
        expected = [
            ids,
            peer.encode(text, pair, add_special_tokens=False).ids,
            peer.decode(ids),
            peer.decode(drawn[i], False),
        ]
        assert json.loads(line) == expected, ascii(text)


SPECIALS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
WORDS = Regex(
    r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FALLBACK = decoders.Sequence(
    [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
)


def byte_level():
    return models.BPE(), trainers.BpeTrainer(
        vocab_size=700, special_tokens=SPECIALS, initial_alphabet=pre.ByteLevel.alphabet()
    )


def byte_fallback():
    return models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True), trainers.BpeTrainer(
        vocab_size=700, special_tokens=SPECIALS + BYTES
    )


def suffixed():
    return models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"), trainers.BpeTrainer(
        vocab_size=500, special_tokens=SPECIALS, end_of_word_suffix="</w>"
    )


def word_piece():
    return models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(
        vocab_size=500, special_tokens=SPECIALS
    )


def unigram():
    return models.Unigram(), trainers.UnigramTrainer(
        vocab_size=400, special_tokens=SPECIALS, unk_token="<unk>"
    )


KINDS = {
    "gpt2": (byte_level, None, pre.ByteLevel(add_prefix_space=True), decoders.ByteLevel()),
    "qwen": (
        byte_level,
        normalizers.NFC(),
        pre.Sequence([pre.Split(WORDS, "isolated"), pre.ByteLevel(False, use_regex=False)]),
        decoders.ByteLevel(),
    ),
    "llama": (
        byte_fallback,
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        None,
        FALLBACK,
    ),
    "mistral": (byte_fallback, None, pre.Metaspace(prepend_scheme="first", split=False), FALLBACK),
    "clip": (
        suffixed,
        normalizers.Sequence(
            [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
        ),
        pre.Whitespace(),
        decoders.BPEDecoder(),
    ),
    "bert": (
        word_piece,
        normalizers.BertNormalizer(),
        pre.BertPreTokenizer(),
        decoders.WordPiece(),
    ),
    "unigram": (
        unigram,
        normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC(), normalizers.Strip()]),
        pre.Metaspace(),
        decoders.Metaspace(),
    ),
} | {
    behavior: (
        word_piece,
        None,
        pre.Sequence([pre.Punctuation(behavior), pre.Digits(), pre.Split(" ", behavior, True)]),
        None,
    )
    for behavior in ["merged_with_previous", "merged_with_next", "contiguous"]
}


def trained(kind):
    make, normalizer, splitter, decoder = KINDS[kind]
    model, trainer = make()
    tok = Tokenizer(model)
    tok.normalizer, tok.pre_tokenizer, tok.decoder = normalizer, splitter, decoder
    tok.train_from_iterator([*(ROOT / "README.md").read_text().splitlines(), *TEXTS[2:5]], trainer)
    tok.add_tokens(
        [
            AddedToken("word", single_word=True),
            AddedToken("<mask>", lstrip=True, rstrip=True, normalized=False),
            "Hello",
        ]
    )
    tok.post_processor = processors.TemplateProcessing(
        "<s> $A", "<s> $A </s>:1 $B:1", [("<s>", 1), ("</s>", 2)]
    )
    tok.save("tokenizer.json")
    if make is byte_fallback:  # its bytes are in the vocabulary, but are no special tokens
        document = json.loads(tok.to_str())
        document["added_tokens"] = [
            t for t in document["added_tokens"] if t["content"] not in BYTES
        ]
        Path("tokenizer.json").write_text(json.dumps(document))
    return tok


@pytest.mark.parametrize("kind", KINDS)
def test_trained_here(kind):
    trained(kind)
    assert_as_tokenizers("tokenizer.json")


def assert_offsets_alike(path, cases):
    peer = Tokenizer.from_file(str(path))
    code = f"""local tok = ts.open({lua(path)})
      for _, text in ipairs{lua(cases)} do
        print(ts.json{{tok:offsets(text), tok:offsets(text, {{bytes = true}}), tok:offsets("a", {{pair = text}})}})
      end"""
    for text, line in zip(cases, output_of(code).splitlines(), strict=True):
        expected = [list(span) for span in peer.encode(text).offsets]
        in_bytes = [[len(text[:at].encode()) for at in span] for span in expected]
        paired = [list(span) for span in peer.encode("a", text).offsets]
        assert json.loads(line) == [expected, in_bytes, paired], ascii(text)


# Where several characters become one, tshell's offsets cover them all, and the peer's only one.
UNMERGED = [text.replace("\u0301", "").replace("ﾊﾟ", "") for text in TEXTS]


@pytest.mark.parametrize("kind", KINDS)
def test_offsets(kind):
    trained(kind)
    assert_offsets_alike("tokenizer.json", UNMERGED)


def test_offsets_trimmed_cut_and_padded():
    tok = trained("gpt2")
    tok.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    tok.enable_truncation(12)
    tok.enable_padding(direction="left", length=14)
    tok.save("tokenizer.json")
    assert_offsets_alike("tokenizer.json", UNMERGED)
    got = output_of(
        f"ts.json(tokenizer:batch({lua(TEXTS[:4])}, {{offsets = true}}).offset_mapping)",
        "tokenizer.json",
    )
    assert json.loads(got) == [list(map(list, e.offsets)) for e in tok.encode_batch(TEXTS[:4])]


def assert_splits_alike(splitter, normalizer=None):
    """Each word that the peer finds is a token, so any other word comes out as unknown."""
    tok, cases = Tokenizer(models.WordLevel()), [*TEXTS[:8], "\u180e a\x85b\x1c x² 🄰 1234567]"]
    tok.normalizer, tok.pre_tokenizer = normalizer, splitter
    normal = map(normalizer.normalize_str, cases) if normalizer else cases
    words = {word for text in normal for word, _ in splitter.pre_tokenize_str(text)}
    words = ["<unk>", *sorted(words | {word.removeprefix("▁") for word in words})]
    tok.model = models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    tok.save("tokenizer.json")
    got = output_of(
        f"require('tshell.base.json').encode(tokenizer:encode{lua(cases)})", "tokenizer.json"
    )
    assert json.loads(got) == [tok.encode(text).ids for text in cases]


@pytest.mark.parametrize(
    "pattern",
    [
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"[\p{Han}]+|[\p{Lu}\p{Lo}&&[^\p{Han}]]+",
        r"\w+|[^\w\s]+",
        r"[\W\d]+|\b\S\B|\h\H",
        r"\p{N}{1,3}+|(?:[lt]|a){2}?i|e{,2}n",
        r"(?m:g.+a)|[]^[:upper:]\u00e9-]|^\s+|\s+$",
        r"[[:punct:]]+|[[:blank:]]|\v|\pL",
        r"[[:graph:]]{3}|[[:^print:]]+",
        r"(e(?i)N|T)r|l(?i)L|w",
        r"(?i:straße|FI)",
    ],
    ids=range(10),
)
def test_patterns_are_read_as_oniguruma_reads_them(pattern):
    assert_splits_alike(pre.Split(Regex(pattern), "isolated"))


@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_empty_matches(behavior):
    for pattern, inverted in [(r"(?=(\d{3})+(?!\d))", False), (r"\s*", False), (r"l|\b", True)]:
        assert_splits_alike(pre.Split(Regex(pattern), behavior, inverted))
    assert_splits_alike(pre.WhitespaceSplit(), normalizers.Replace(Regex("l*"), "#"))


def test_no_word_is_first_once_the_start_is_dropped():
    first = pre.Metaspace(prepend_scheme="first")
    assert_splits_alike(pre.Sequence([pre.WhitespaceSplit(), first]))
    assert_splits_alike(first, normalizers.Strip())


@pytest.mark.parametrize("strategy", ["only_first", "only_second"])
def test_cutting_one_text_of_a_pair(strategy):
    tok = Tokenizer(models.WordLevel({"a": 0, "b": 1}))
    tok.pre_tokenizer = pre.Whitespace()
    tok.enable_truncation(3, strategy=strategy)
    tok.save("tokenizer.json")
    cases = [("a " * i, "b " * k or None) for i in range(1, 5) for k in range(5)]
    code = f"""for _, case in ipairs{lua(cases)} do
      local done, ids = pcall(tokenizer.encode, tokenizer, case[1], {{pair = case[2]}})
      print(require("tshell.base.json").encode(done and ids or ids:match"cannot be cut"))
    end"""
    for case, line in zip(cases, output_of(code, "tokenizer.json").splitlines(), strict=True):
        try:
            expected = tok.encode(*case).ids
        except Exception:  # the package has no class of its own
            expected = "cannot be cut"
        assert json.loads(line) == expected, case


@pytest.mark.parametrize(("side", "multiple"), [("right", 4), ("left", 4), ("right", 0)])
def test_truncation_and_padding(side, multiple):
    tok = trained("bert")
    tok.enable_truncation(11, direction=side)
    tok.enable_padding(direction=side, pad_id=2, pad_to_multiple_of=multiple)
    tok.save("tokenizer.json")
    assert_as_tokenizers("tokenizer.json")


@pytest.mark.parametrize(
    "pair", [["for tensors and models", "x"], "the same for all"], ids=["each", "all"]
)
def test_a_batch(pair):
    tok, firsts = trained("bert"), ["a shell", "the tests pass"]
    tok.enable_padding(pad_type_id=3)
    tok.save("tokenizer.json")
    code = f"require('tshell.base.json').encode(tokenizer:batch({lua(firsts)}, {{pair = {lua(pair)}}}))"
    expected = tok.encode_batch(list(zip(firsts, [pair] * 2 if isinstance(pair, str) else pair)))
    assert json.loads(output_of(code, "tokenizer.json")) == {
        "input_ids": [e.ids for e in expected],
        "attention_mask": [e.attention_mask for e in expected],
        "token_type_ids": [e.type_ids for e in expected],
    }


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "rule", [{}, {"length": 20}, {"pad_to_multiple_of": 7}, {"length": 17, "pad_to_multiple_of": 4}]
)
def test_lists_are_padded_as_the_file_says(side, rule):
    tok, texts = trained("bert"), ["a", "the tests pass", ""]
    tok.enable_padding(direction=side, pad_id=2, **rule)
    tok.save("tokenizer.json")
    code = f"local t = {lua(texts)}; return ts.json{{tokenizer:encode(t), tokenizer:batch(t)}}"
    listed, batch = json.loads(output_of(code, "tokenizer.json"))
    expected = tok.encode_batch(texts)
    assert listed == batch["input_ids"] == [e.ids for e in expected]
    assert batch["attention_mask"] == [e.attention_mask for e in expected]


def test_texts_from_a_table():
    tok, texts = trained("bert"), ["a shell", "the tests pass"]
    tok.enable_padding()
    tok.save("tokenizer.json")
    Path("t.csv").write_text("id,text\n1,a shell\n2,the tests pass\n")
    code = """local column = ts.open("t.csv").text
      return ts.json{tokenizer:batch(column).input_ids, tokenizer:encode(column:read()),
        tokenizer:encode(column, {pair = column})}"""
    alone, paired = (
        [e.ids for e in tok.encode_batch(given)] for given in (texts, [(t, t) for t in texts])
    )
    assert json.loads(output_of(code, "tokenizer.json")) == [alone, alone, paired]
    assert "not int64 (2)" in error_of("tokenizer:batch(ts.arange(2))", "tokenizer.json")
    assert "cannot be set" in error_of("tokenizer.padding = false", "tokenizer.json")


def test_refusals():
    document = json.loads(trained("gpt2").to_str())
    assert "not UTF-8, at its byte 1" in error_of(r"tokenizer:encode('a\xff')", "tokenizer.json")
    assert "no token has the id 99999" in error_of("tokenizer:decode{99999}", "tokenizer.json")
    for call, message in {
        "batch({'a', 'b'}, {pair = {'c'}})": "pair has 1 text, and must have 2",
        "encode('a', {max_length = 1.5})": "max_length must be a whole number",
        "encode{text = 'a'}": "a list of texts",
        "decode()": "ids are missing",
    }.items():
        assert message in error_of(f"tokenizer:{call}", "tokenizer.json")
    for part in ["normalizer", "pre_tokenizer", "model", "post_processor", "decoder"]:
        Path("odd.json").write_text(json.dumps(document | {part: {"type": "Unheard"}}))
        assert "'Unheard' is not supported" in error_of("ts.open('odd.json')")
    Path("odd.json").write_text(json.dumps(document | {"model": {"type": "BPE"}}))
    assert "odd.json: it is not a whole tokenizer" in error_of("ts.open('odd.json')")


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "openai/whisper-tiny",
        "Xenova/all-MiniLM-L6-v2",
    ],
)
def test_published(name):
    assert_as_tokenizers(hub.file_of(name, "tokenizer.json"))
