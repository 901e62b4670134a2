import torch
from net import pretrained, validation_set

torch.manual_seed(0)
images, _ = validation_set()
model = pretrained()
traced = torch.jit.trace(model, torch.zeros(2, 3, 16, 16), check_trace=False)
traced.save("traced.pt")

deployed = torch.jit.load("traced.pt")
with torch.no_grad():
    probs = torch.softmax(deployed(images), dim=1)
print(probs[:4].numpy().round(4))
