layer: !!python/name:torch.nn.modules.linear.Linear ''
lr: 0.05
seed: 0
