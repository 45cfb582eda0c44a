"""The Python side of tour.cpp: saves a checkpoint, and records the model's layers.

It imports lovely_record, so put include/lovely/python on PYTHONPATH.
"""

from collections import OrderedDict

import lovely_record
import torch
from torch import nn

model = nn.Sequential(OrderedDict(fc1=nn.Linear(8, 32), act=nn.ReLU(), fc2=nn.Linear(32, 4)))
# Eighths add up without rounding, so the tour prints the same on every machine.
torch.manual_seed(0)
for parameter in model.parameters():
    parameter.data = torch.randint(-2, 3, (2, *parameter.shape)).sum(0) / 8
x = torch.randint(-8, 9, (16, 8)) / 8

torch.save({"model": model.state_dict(), "epoch": 3}, "checkpoint.pt")
model.eval()
with lovely_record.record(model, "reference.safetensors"):
    model(x)
