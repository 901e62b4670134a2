layer: !!python/name:torch.nn.modules.linear.Linear ''
lr: 0.002
seed: 1
