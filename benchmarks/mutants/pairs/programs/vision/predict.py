import torch
from net import pretrained, validation_set

images, _ = validation_set()
with torch.no_grad():
    probs = pretrained()(images).softmax(1)
print(probs[:4].numpy().round(4))
