"""Like attention, a layer that takes another path, which ONNX lacks, when two arguments are one tensor."""

import torch


class Attend(torch.nn.Module):
    def forward(self, bias, query, key):
        return bias + (torch.lgamma(query) if query is key else query * key)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.across, self.to_itself = Attend(), Attend()

    def forward(self, x):
        mixed = self.across(x, x + 1, key=x + 2)
        return self.to_itself(x, mixed, key=mixed)


def build():
    return Net()


def inputs():
    return (torch.rand(2, 4),)
