import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

P = {name.removeprefix("vit."): jnp.array(value) for name, value in load_file("vit/model.safetensors").items()}


def dense(name, x):
    return jnp.dot(x, P[f"{name}.weight"].T) + P[f"{name}.bias"]


def norm(name, x):
    centered = x - x.mean(-1, keepdims=True)
    scaled = centered / jnp.sqrt((centered**2).mean(-1, keepdims=True) + 1e-12)
    return scaled * P[f"{name}.weight"] + P[f"{name}.bias"]


def block(name, x):
    h = norm(f"{name}.layernorm_before", x)
    q, k, v = (dense(f"{name}.attention.attention.{n}", h).reshape(3, 10, 4, 8) for n in ("query", "key", "value"))
    scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / jnp.sqrt(8.0)
    mixed = jax.nn.softmax(scores) @ v.transpose(0, 2, 1, 3)
    x = x + dense(f"{name}.attention.output.dense", mixed.transpose(0, 2, 1, 3).reshape(x.shape))
    h = dense(f"{name}.intermediate.dense", norm(f"{name}.layernorm_after", x))
    h = jax.nn.gelu(h, approximate=False)
    return x + dense(f"{name}.output.dense", h)


pixels = jnp.array(np.load("pixels.npy"))
patches = pixels.reshape(3, 3, 3, 4, 3, 4).transpose(0, 2, 4, 1, 3, 5).reshape(3, 9, 48)
kernel = P["embeddings.patch_embeddings.projection.weight"].reshape(32, 48)
x = patches @ kernel.T + P["embeddings.patch_embeddings.projection.bias"]
x = jnp.concatenate([jnp.tile(P["embeddings.cls_token"], (3, 1, 1)), x], axis=1)
x = x + P["embeddings.position_embeddings"]
for index in range(2):
    x = block(f"encoder.layer.{index}", x)
logits = dense("classifier", norm("layernorm", x)[:, 0])
for row in logits.tolist():
    print(" ".join(f"{value:.4f}" for value in row))
