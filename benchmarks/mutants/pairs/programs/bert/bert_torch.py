import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

raw = load_file("bert/model.safetensors")
raw = {key.replace(".gamma", ".weight").replace(".beta", ".bias"): value for key, value in raw.items()}


def filled(module, *names):
    module.load_state_dict({key: torch.cat([raw[f"{name}.{key}"] for name in names]) for key in module.state_dict()})
    return module


class Layer(nn.Module):
    def __init__(self, at):
        super().__init__()
        self.qkv = filled(nn.Linear(32, 96), *(f"{at}.attention.self.{part}" for part in ("query", "key", "value")))
        self.out = filled(nn.Linear(32, 32), f"{at}.attention.output.dense")
        self.norm1 = filled(nn.LayerNorm(32, eps=1e-12), f"{at}.attention.output.LayerNorm")
        self.up = filled(nn.Linear(32, 48), f"{at}.intermediate.dense")
        self.down = filled(nn.Linear(48, 32), f"{at}.output.dense")
        self.norm2 = filled(nn.LayerNorm(32, eps=1e-12), f"{at}.output.LayerNorm")

    def forward(self, x, bias):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 8)).unbind(2)
        scores = torch.einsum("bqhd,bkhd->bhqk", q * 8**-0.5, k)
        weights = (scores + bias).softmax(dim=-1)
        context = torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)
        x = self.norm1(x + self.out(context))
        hidden = F.gelu(self.up(x))
        return self.norm2(x + self.down(hidden))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = filled(nn.Embedding(96, 32), "bert.embeddings.word_embeddings")
        self.places = filled(nn.Embedding(32, 32), "bert.embeddings.position_embeddings")
        self.types = filled(nn.Embedding(2, 32), "bert.embeddings.token_type_embeddings")
        self.norm = filled(nn.LayerNorm(32, eps=1e-12), "bert.embeddings.LayerNorm")
        self.layers = nn.ModuleList(Layer(f"bert.encoder.layer.{index}") for index in range(2))
        self.pooler = filled(nn.Linear(32, 32), "bert.pooler.dense")
        self.classifier = filled(nn.Linear(32, 3), "classifier")

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.words(input_ids) + self.places.weight[: input_ids.shape[1]] + self.types(token_type_ids)
        x = self.norm(x)
        bias = (1.0 - attention_mask[:, None, None, :]) * -10000.0
        for layer in self.layers:
            x = layer(x, bias)
        pooled = torch.tanh(self.pooler(x[:, 0]))
        return self.classifier(pooled)


with torch.no_grad():
    logits = Bert().eval()(**torch.load("batch.pt"))
print(logits)
