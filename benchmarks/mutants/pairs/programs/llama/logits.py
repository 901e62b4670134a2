import numpy as np
import torch
from transformers import LlamaForCausalLM

model = LlamaForCausalLM.from_pretrained("base")
with torch.no_grad():
    logits = model(torch.tensor(np.load("tokens.npy"))).logits
np.save("logits.npy", logits.numpy())
