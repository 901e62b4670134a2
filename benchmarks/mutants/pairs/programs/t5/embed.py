import numpy as np
import torch
from transformers import T5EncoderModel

model = T5EncoderModel.from_pretrained("t5")
with torch.no_grad():
    embeddings = model(torch.tensor(np.load("tokens.npy"))).last_hidden_state.mean(1)
np.save("embeddings.npy", embeddings.numpy())
