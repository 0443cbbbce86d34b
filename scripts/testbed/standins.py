"""Writes stand-ins for the three kinds of model: dense, with recurrent layers, and with a sliding window.

A stand-in has SmolLM2's tokenizer and a few random weights. It says nothing sensible, but an engine caches its prompts
as it would a real model's, and reads thousands of tokens a second.
"""

import json
import random
import struct
from array import array
from collections.abc import Iterator
from math import prod
from pathlib import Path

ARCHITECTURES = {"dense": "llama", "recurrent": "lfm2", "window": "gemma3"}
TEMPLATE = Path(__file__).with_name("reasoning-template.jinja")
WIDTH = 64
LAYERS = 2
CONTEXT_TOKENS = 32768
WINDOW_TOKENS = 128
CONVOLUTION_TOKENS = 3
SPACE = "\u0120"  # as the tokenizer spells it

ALIGNMENT = 32
UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = 4, 5, 6, 7, 8, 9  # GGUF's types
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3

Value = bool | int | float | str | list[int] | list[str]
Shape = tuple[int, ...]


def write(kind: str, tokenizer_folder: Path, target: Path) -> None:
    """`target` becomes a GGUF file."""
    tokenizer = json.loads((tokenizer_folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    keys = _model_keys(kind, len(vocabulary)) | _tokenizer_keys(tokenizer)
    tensors = {f"{name}.weight": shape for name, shape in _tensors(kind, len(vocabulary))}
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    head += b"".join(_string(name) + _typed(value) for name, value in keys.items())
    rng, data = random.Random(0), bytearray()
    pool = array("f", (rng.gauss(0, 0.02) for _ in range(10_007)))  # a prime, so that no two rows are equal soon
    for name, shape in tensors.items():
        head += _string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        values = array("f", [1.0]) if len(shape) == 1 else pool
        values = (values * (prod(shape) // len(values) + 1))[: prod(shape)]
        if name == "token_embd.weight":
            _silence_bytes(values, vocabulary)
        data += _padded(values.tobytes())
    unfinished = target.with_suffix(".part")
    unfinished.write_bytes(_padded(head) + data)
    unfinished.replace(target)


def _silence_bytes(embeddings: "array[float]", vocabulary: dict[str, int]) -> None:
    """Keep the model from writing a part of a character, for which llama.cpp answers 500."""
    for token, row in vocabulary.items():
        if not token.lstrip(SPACE).isascii():
            embeddings[row * WIDTH : (row + 1) * WIDTH] = array("f", [0.0]) * WIDTH


def _model_keys(kind: str, tokens: int) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "vocab_size": tokens,
        "context_length": CONTEXT_TOKENS,
        "block_count": LAYERS,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "attention.head_count": 1,
        "attention.head_count_kv": [0, 1] if kind == "recurrent" else 1,  # a layer without any is recurrent
        "attention.key_length": WIDTH,
        "attention.value_length": WIDTH,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": WIDTH,
        "rope.freq_base": 10_000.0,
    }
    if kind == "recurrent":
        keys["shortconv.l_cache"] = CONVOLUTION_TOKENS
    if kind == "window":
        keys |= {"attention.sliding_window": WINDOW_TOKENS, "attention.sliding_window_pattern": LAYERS}
    architecture = ARCHITECTURES[kind]
    return {"general.architecture": architecture, **{f"{architecture}.{name}": keys[name] for name in keys}}


def _tokenizer_keys(tokenizer: dict) -> dict[str, Value]:
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    return {
        "tokenizer.chat_template": TEMPLATE.read_text(),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [CONTROL_TOKEN if token in special else NORMAL_TOKEN for token in tokens],
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.bos_token_id": ids["<|im_start|>"],
        "tokenizer.ggml.eos_token_id": ids["<|im_end|>"],
        "tokenizer.ggml.add_bos_token": False,
    }


def _tensors(kind: str, tokens: int) -> Iterator[tuple[str, Shape]]:
    """Each name with its shape, whose first number is the length of a row."""
    vector, square = (WIDTH,), (WIDTH, WIDTH)
    yield "token_embd", (WIDTH, tokens)
    yield "token_embd_norm" if kind == "recurrent" else "output_norm", vector
    for layer in range(LAYERS):
        matrices, norms = ["ffn_gate", "ffn_up", "ffn_down"], ["attn_norm", "ffn_norm"]
        if kind == "recurrent" and layer == 0:
            yield "blk.0.shortconv.conv", (CONVOLUTION_TOKENS, WIDTH)
            yield "blk.0.shortconv.in_proj", (WIDTH, 3 * WIDTH)
            matrices.append("shortconv.out_proj")
        else:
            matrices += ["attn_q", "attn_k", "attn_v", "attn_output"]
            norms += [] if kind == "dense" else ["attn_q_norm", "attn_k_norm"]
        norms += ["post_attention_norm", "post_ffw_norm"] if kind == "window" else []
        yield from ((f"blk.{layer}.{name}", square) for name in matrices)
        yield from ((f"blk.{layer}.{name}", vector) for name in norms)


def _typed(value: Value) -> bytes:
    if isinstance(value, list):
        if isinstance(value[0], str):
            return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(_string(str(one)) for one in value)
        return struct.pack(f"<IIQ{len(value)}i", ARRAY, INT32, len(value), *value)
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value)
    number, code = {bool: (BOOL, "?"), int: (UINT32, "I"), float: (FLOAT32, "f")}[type(value)]
    return struct.pack(f"<I{code}", number, value)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)
