import torch
from net import pretrained, validation_set


def fold(conv, bn):
    scale = bn.weight / torch.sqrt(bn.running_var + bn.eps)
    conv.weight.data = conv.weight * scale.view(-1, 1, 1, 1)
    conv.bias.data = (conv.bias - bn.running_mean) * scale + bn.bias


model = pretrained()
images, _ = validation_set()
with torch.no_grad():
    for block in (model.stem, model.body):
        fold(block.conv, block.bn)
        block.bn = torch.nn.Identity()
    probs = model(images).softmax(1)
print(probs[:4].numpy().round(4))
