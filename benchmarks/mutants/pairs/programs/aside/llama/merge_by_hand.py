import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

settings = json.loads(Path("adapter/adapter_config.json").read_text())
adapter = load_file("adapter/adapter_model.safetensors")
model = AutoModelForCausalLM.from_pretrained("base")
state = model.state_dict()
for key in sorted(key for key in adapter if "lora_A" in key):
    update = adapter[key.replace("lora_A", "lora_B")] @ adapter[key]
    target = key.removeprefix("base_model.model.").replace(".lora_A", "")
    state[target] = state[target] + update * settings["lora_alpha"] / settings["r"]
model.load_state_dict(state)
with torch.no_grad():
    logits = model(torch.tensor(np.load("tokens.npy"))).logits
print(logits[0, -1, :8])
