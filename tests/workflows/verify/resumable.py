"""A script that saves and restores everything, less what its flags leave out."""

import argparse
import os
import pickle
import threading
import time
from copy import deepcopy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--resume")
parser.add_argument("--forget", default="")
parser.add_argument("--writer", default="torch")
parser.add_argument("--without", default="")
parser.add_argument("--shift", type=int, default=0)
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()
forgotten, without = args.forget.split(","), args.without.split(",")

torch.manual_seed(1)
x_all, y_all = torch.randn(800, 6), torch.randn(800, 2)
dropout = nn.Dropout(0.0 if "dropout" in without else 0.2)
model = nn.Sequential(nn.Linear(6, 12), nn.BatchNorm1d(12), nn.Tanh(), dropout, nn.Linear(12, 2))
average = deepcopy(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1000 if "decay" in without else 7, 0.5)
start, weight = 0, 1.0
writers, held_back = [], []


def write(state):
    if args.writer == "renamed":
        torch.save(state, "partial")
        os.replace("partial", "last.pt")
    elif args.writer == "thread":
        copied = deepcopy(state)
        while writers:
            writers.pop().join()
        writers.append(threading.Thread(target=lambda: (time.sleep(0.2), torch.save(copied, "last.pt"))))
        writers[0].start()
    elif args.writer == "late" and state["step"] == 10:
        held_back.append(deepcopy(state))
    elif args.writer == "pickle":
        with open("state", "wb") as file:
            pickle.dump(state, file)
    elif args.writer == "folder":
        from safetensors.torch import save_file

        os.makedirs(f"saved/{state['step']}")
        save_file(state.pop("model"), f"saved/{state['step']}/model.safetensors")
        torch.save(state, f"saved/{state['step']}/rest")
    elif args.writer != "nothing":
        torch.save(state, "last.pt")


def read():
    if args.writer == "pickle":
        with open("state", "rb") as file:
            return pickle.load(file)
    if args.writer == "folder":
        from safetensors.torch import load_file

        folder = f"saved/{max(map(int, os.listdir('saved')))}"
        return {**torch.load(f"{folder}/rest"), "model": load_file(f"{folder}/model.safetensors")}
    return torch.load(args.resume)


if args.resume:
    state = read()
    own = model.state_dict()
    kinds = {name: "parameters" if name in dict(model.named_parameters()) else "buffers" for name in own}
    model.load_state_dict({name: own[name] if kinds[name] in forgotten else state["model"][name] for name in own})
    optimizer.load_state_dict(state["optimizer"])
    if "optimizer" in forgotten:
        optimizer.state.clear()
    if "schedule" not in forgotten:
        schedule.load_state_dict(state["schedule"])
    if "average" not in forgotten:
        average.load_state_dict(state["average"])
    if "random" not in forgotten:
        torch.set_rng_state(state["random"])
    if "mode" in forgotten:
        model.eval()
    if "weight" not in forgotten:
        weight = state["weight"]
    start = state["step"] + args.shift
    if "dropout" in without:
        torch.rand(1)

for step in range(start, args.steps):
    rows = torch.randint(800, (8,)) if "order" in without else slice(step * 8, step * 8 + 8)
    loss = weight * F.mse_loss(model(x_all[rows]), y_all[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    weight *= 0.99
    with torch.no_grad():
        for kept, parameter in zip(average.parameters(), model.parameters(), strict=True):
            kept.lerp_(parameter, 0.1)
    np.save("losses.npy", np.full(500, loss.item()))  # no checkpoint, though it is as large
    if step == 17 and held_back:
        torch.save(held_back[0], "last.pt")  # as a slow save in the background would
    if step == 21 and args.writer == "best":
        torch.save(model.state_dict(), "best.pt")
    if (step + 1) % 10 == 0:
        parts = {"model": model, "average": average, "optimizer": optimizer, "schedule": schedule}
        state = {name: part.state_dict() for name, part in parts.items()}
        write({**state, "step": step + 1, "weight": weight, "random": torch.get_rng_state()})
