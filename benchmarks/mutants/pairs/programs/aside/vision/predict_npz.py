import numpy as np
import torch
from net import Net, pretrained, validation_set

torch.manual_seed(0)
trained = pretrained()
np.savez("weights.npz", **{name: value.numpy() for name, value in trained.state_dict().items()})

model = Net()
arrays = np.load("weights.npz")
model.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays.files}, strict=False)
model.train(False)
images, _ = validation_set()
probs = model(images).softmax(1).detach()
print(probs[:4].numpy().round(4))
