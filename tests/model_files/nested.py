"""Keyword, integer and unused inputs; nested outputs; built in training mode."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(10, 6)
        self.norm = torch.nn.BatchNorm1d(6)

    def forward(self, unused, tokens, pair, scale):
        assert not self.training
        features = self.norm(self.embedding(tokens)) * scale
        return {"features": features + pair[0], "more": [None, (features * pair[1],)]}


def build():
    return Model()


def inputs():
    pair = [torch.randn(3, 6), torch.randn(3, 6)]
    return {"unused": torch.randn(2), "tokens": torch.randint(10, (3,)), "pair": pair, "scale": 2.0}
