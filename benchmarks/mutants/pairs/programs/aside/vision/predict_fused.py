import torch
from net import ConvBN, pretrained, validation_set
from torch.nn.utils.fusion import fuse_conv_bn_weights

model = pretrained()
for block in [module for module in model.modules() if isinstance(module, ConvBN)]:
    conv, bn = block.conv, block.bn
    mean, var = bn.running_mean, bn.running_var
    conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, mean, var, bn.eps, bn.weight, bn.bias)
    block.bn = torch.nn.Identity()
model = model.to(memory_format=torch.channels_last)
with torch.inference_mode():
    probs = model(validation_set()[0]).softmax(dim=-1)
print(probs[:4].numpy().round(4))
