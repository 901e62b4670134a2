import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

config = json.loads(Path("base/config.json").read_text())
HEAD = config["hidden_size"] // config["num_attention_heads"]


def rms_norm(x, weight):
    variance = jnp.mean(x**2, axis=-1, keepdims=True)
    return weight * x * jax.lax.rsqrt(variance + config["rms_norm_eps"])


def rope(x):
    frequencies = 1.0 / 10000.0 ** (jnp.arange(0, HEAD, 2) / HEAD)
    angles = jnp.arange(x.shape[1])[:, None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b = x[..., : HEAD // 2], x[..., HEAD // 2 :]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def attention(w, x):
    B, T, _ = x.shape
    q = rope((x @ w["self_attn.q_proj"].T).reshape(B, T, -1, HEAD))
    k = rope((x @ w["self_attn.k_proj"].T).reshape(B, T, -1, HEAD))
    v = (x @ w["self_attn.v_proj"].T).reshape(B, T, -1, HEAD)
    k, v = jnp.repeat(k, 2, axis=2), jnp.repeat(v, 2, axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / HEAD**0.5
    scores = jnp.where(jnp.tril(jnp.ones((T, T), bool)), scores, -jnp.inf)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores, axis=-1), v)
    return mixed.reshape(B, T, -1) @ w["self_attn.o_proj"].T


@jax.jit
def forward(params, ids):
    x = params["model.embed_tokens"][ids]
    for index in range(config["num_hidden_layers"]):
        w = {name.removeprefix(f"model.layers.{index}."): value for name, value in params.items()}
        x = x + attention(w, rms_norm(x, w["input_layernorm"]))
        h = rms_norm(x, w["post_attention_layernorm"])
        gate = jax.nn.silu(h @ w["mlp.gate_proj"].T)
        x = x + (gate * (h @ w["mlp.up_proj"].T)) @ w["mlp.down_proj"].T
    return rms_norm(x, params["model.norm"]) @ params["lm_head"].T


params = {name.removesuffix(".weight"): jnp.asarray(v) for name, v in load_file("base/model.safetensors").items()}
logits = forward(params, jnp.asarray(np.load("tokens.npy")))
np.save("logits.npy", np.asarray(logits))
