"""The paper's CIFAR-100 run in PyTorch, on cifar_check.py's batches. Usage: ... FILE.npz

It shares no code with the package, and draws its own initial weights, crops and flips.
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

CLIENT_RATE, SERVER_RATE, EPSILON, BETAS, L2, BATCH = 10**-1.5, 1.0, 0.1, (0.9, 0.999), 1e-4, 20


def conv(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return layer


def norm(channels):
    return nn.GroupNorm(2, channels, 1e-3)


class Block(nn.Module):
    def __init__(self, inputs, outputs, is_first):
        super().__init__()
        front = [] if is_first else [norm(inputs), nn.ReLU()]
        back = conv(inputs, outputs, 3), norm(outputs), nn.ReLU(), conv(outputs, outputs, 3)
        projection = [] if inputs == outputs else [conv(inputs, outputs, 1), norm(outputs)]
        self.branch, self.shortcut = nn.Sequential(*front, *back), nn.Sequential(*projection)

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


def resnet():
    widths, head = [64, 64, 64, 128, 128, 256, 256, 512, 512], nn.Linear(512, 100)
    nn.init.normal_(head.weight, std=0.01)
    nn.init.zeros_(head.bias)
    return nn.Sequential(
        *(conv(3, 64, 7, 2), norm(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(Block(widths[n], widths[n + 1], n == 0) for n in range(8)),
        *(norm(512), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head),
    ).to(memory_format=torch.channels_last)


def prepared(images, training):
    top, left = torch.randint(9, (2,)).tolist() if training else (4, 4)
    x = torch.from_numpy(images[:, top : top + 24, left : left + 24]).float().permute(0, 3, 1, 2)
    if training:
        x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x)
    return F.layer_norm(x, x.shape[1:])


def main(file):
    torch.manual_seed(0)
    data, model = dict(np.load(file)), resnet()
    y, test_y = (torch.from_numpy(data[name]).long() for name in ("y", "test_y"))
    weights = list(model.parameters())
    print(f"{sum(weight.numel() for weight in weights):,} weights")
    decayed = {id(w) for w in weights if w.ndim > 1} | {id(model[-1].bias)}
    groups = [{"params": [w], "weight_decay": 2 * L2 * (id(w) in decayed)} for w in weights]
    sgd = torch.optim.SGD(groups, CLIENT_RATE)
    server = torch.cat([weight.detach().ravel() for weight in weights])
    first, second = torch.zeros_like(server), torch.zeros_like(server)

    def load(vector):
        for weight, part in zip(weights, vector.split([w.numel() for w in weights]), strict=True):
            weight.data.copy_(part.view(weight.shape))

    for number, cohort in enumerate(data["rows"], start=1):
        change = torch.zeros_like(server)
        for rows in cohort:
            load(server)
            for batch in rows.reshape(-1, BATCH):
                sgd.zero_grad()
                F.cross_entropy(model(prepared(data["x"][batch], True)), y[batch]).backward()
                sgd.step()
            change += (server - torch.cat([w.detach().ravel() for w in weights])) / len(cohort)
        first.lerp_(change, 1 - BETAS[0])
        second.lerp_(change**2, 1 - BETAS[1])
        rate = SERVER_RATE * (1 - BETAS[1] ** number) ** 0.5 / (1 - BETAS[0] ** number)
        server -= rate * first / (second.sqrt() + EPSILON)
        if not number % data["every"]:
            load(server)
            with torch.no_grad():
                parts = np.array_split(data["test_x"], 10)
                logits = torch.cat([model(prepared(part, False)) for part in parts])
            accuracy = (logits.argmax(1) == test_y).float().mean()
            print(f"{number}: loss {F.cross_entropy(logits, test_y):.3f}, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
