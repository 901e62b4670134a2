import numpy as np
from safetensors.numpy import load_file

W = {name.removeprefix("transformer."): value for name, value in load_file("gpt2/model.safetensors").items()}


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def layer_norm(x, name):
    mean = np.mean(x, axis=-1, keepdims=True)
    variance = np.var(x, axis=-1, keepdims=True)
    x = (x - mean) / np.sqrt(variance + 1e-5)
    return W[name + ".weight"] * x + W[name + ".bias"]


def linear(x, name):
    return x @ W[name + ".weight"] + W[name + ".bias"]


def attention(x, name):
    q, k, v = np.split(linear(x, name + ".c_attn"), 3, axis=-1)
    mask = (1 - np.tri(len(x), dtype=x.dtype)) * -1e10
    heads = []
    for qh, kh, vh in zip(np.split(q, 4, -1), np.split(k, 4, -1), np.split(v, 4, -1), strict=True):
        scores = qh @ kh.T / qh.shape[-1] ** 0.5
        heads.append(softmax(scores + mask) @ vh)
    return linear(np.hstack(heads), name + ".c_proj")


def gpt2(ids):
    x = W["wte.weight"][ids] + W["wpe.weight"][: len(ids)]
    for block in ("h.0", "h.1"):
        x = x + attention(layer_norm(x, block + ".ln_1"), block + ".attn")
        hidden = gelu(linear(layer_norm(x, block + ".ln_2"), block + ".mlp.c_fc"))
        x = x + linear(hidden, block + ".mlp.c_proj")
    return layer_norm(x, "ln_f") @ W["wte.weight"].T


logits = gpt2(np.load("tokens.npy")[0])
np.save("logits.npy", logits)
print("next token:", logits[-1].argmax())
