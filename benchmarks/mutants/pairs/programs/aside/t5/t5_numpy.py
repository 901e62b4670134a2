import numpy as np
from safetensors.numpy import load_file


class Encoder:
    def __init__(self, path):
        self.w = {k.removeprefix("encoder.").removesuffix(".weight"): v for k, v in load_file(path).items()}

    def norm(self, x, name):
        scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
        return x * scale * self.w[name]

    def position_bias(self, length):
        offset = np.arange(length)[None, :] - np.arange(length)[:, None]
        far = 2 + (np.log(np.maximum(abs(offset), 1) / 2) / np.log(16 / 2) * 2).astype(int)
        bucket = (offset > 0) * 4 + np.where(abs(offset) < 2, abs(offset), np.minimum(far, 3))
        return self.w["block.0.layer.0.SelfAttention.relative_attention_bias"][bucket].transpose(2, 0, 1)

    def attend(self, x, name, bias):
        q, k, v = ((x @ self.w[f"{name}.{n}"].T).reshape(*x.shape[:2], 4, 8) for n in "qkv")
        scores = np.einsum("bqhd,bkhd->bhqk", q, k)
        scores += bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        mixed = np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
        return mixed @ self.w[f"{name}.o"].T

    def __call__(self, ids):
        x, bias = self.w["shared"][ids], self.position_bias(ids.shape[1])
        for at in ("block.0.layer", "block.1.layer"):
            x = x + self.attend(self.norm(x, f"{at}.0.layer_norm"), f"{at}.0.SelfAttention", bias)
            hidden = self.norm(x, f"{at}.1.layer_norm") @ self.w[f"{at}.1.DenseReluDense.wi"].T
            x = x + np.maximum(hidden, 0) @ self.w[f"{at}.1.DenseReluDense.wo"].T
        return self.norm(x, "final_layer_norm")


embeddings = Encoder("t5/model.safetensors")(np.load("tokens.npy")).mean(axis=1)
np.save("embeddings.npy", embeddings)
