import numpy as np
import torch
from transformers import GPT2LMHeadModel

model = GPT2LMHeadModel.from_pretrained("gpt2").eval()
with torch.no_grad():
    logits = model(torch.tensor(np.load("tokens.npy")[:1])).logits[0].numpy()
np.save("logits.npy", logits)
print("next token:", logits[-1].argmax())
