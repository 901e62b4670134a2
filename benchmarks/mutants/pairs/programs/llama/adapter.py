import sys

import numpy as np
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("base"), "adapter")
if sys.argv[1] == "merged":
    model = model.merge_and_unload()
ids = torch.tensor(np.load("tokens.npy"))
with torch.no_grad():
    logits = model(input_ids=ids).logits
print(logits[0, -1, :8])
