"""The ordinary models in PyTorch, with Keras's padding, epsilons and initial weights."""

import ordinary as O
import torch
import torch.nn.functional as F
from torch import nn

EPSILON = 1e-3


def _set(layer, **values):
    with torch.no_grad():
        for name, value in values.items():
            if (parameter := getattr(layer, name)) is not None:
                parameter.copy_(torch.as_tensor(value))
    return layer


def _dense(kernel):
    return _set(nn.Linear(*kernel.shape), weight=kernel.T, bias=0)


def _conv(draw, inputs, outputs, side=3, stride=1, bias=False, groups=1):
    """With a stride, Keras's "same" pads an even image only at the end."""
    kernel = draw(side, side, inputs, outputs // groups)
    kernel = kernel.transpose((3, 2, 0, 1) if groups == 1 else (2, 3, 0, 1))
    padding = side // 2 if stride == 1 else 0
    layer = nn.Conv2d(inputs, outputs, side, stride, padding, groups=groups, bias=bias)
    layer = _set(layer, weight=kernel, bias=0)
    return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), layer) if side > stride > 1 else layer


def _embedding(draw, words, width, sparse):
    return _set(nn.Embedding(words, width, sparse=sparse), weight=draw(words, width))


class Images(nn.Module):
    def loss(self, x, y):
        features = self.trunk(x.permute(0, 3, 1, 2))  # a view that is channels-last
        return F.cross_entropy(self.head(features.mean((2, 3))), y)


class Block(nn.Module):
    def __init__(self, draw, inputs, width, stride):
        super().__init__()
        self.path = nn.Sequential(
            *(_conv(draw, inputs, width, 3, stride), nn.GroupNorm(O.GROUPS, width, EPSILON)),
            *(nn.ReLU(True), _conv(draw, width, width), nn.GroupNorm(O.GROUPS, width, EPSILON)),
        )
        self.skip = nn.Identity() if stride == 1 else _conv(draw, inputs, width, 1, stride, True)

    def forward(self, x):
        return (self.path(x) + self.skip(x)).relu_()


class Resnet(Images):
    def __init__(self, size, draw, sparse):
        super().__init__()
        width = size.width
        self.trunk = nn.Sequential(
            *(_conv(draw, 3, width), nn.GroupNorm(O.GROUPS, width, EPSILON), nn.ReLU(True)),
            Block(draw, width, width, 1),
            Block(draw, width, 2 * width, 2),
            Block(draw, 2 * width, 4 * width, 2),
        )
        self.head = _dense(draw(4 * width, O.CLASSES))


class Depthwise(Images):
    def __init__(self, size, draw, sparse):
        super().__init__()

        def normalised(inputs, outputs, side, stride=1, groups=1):
            layer = _conv(draw, inputs, outputs, side, stride, groups=groups)
            return [layer, nn.BatchNorm2d(outputs, EPSILON, 0.01), nn.ReLU(True)]

        width, stack = size.width, normalised(3, size.width, 3, 2)
        for factor, stride in ((2, 1), (4, 2), (4, 1), (8, 2)):
            stack += normalised(width, width, 3, stride, width)
            stack += normalised(width, width := factor * size.width, 1)
        self.trunk, self.head = nn.Sequential(*stack), _dense(draw(width, O.CLASSES))


class Lstm(nn.Module):
    def __init__(self, size, draw, sparse):
        super().__init__()
        width = size.width
        self.embed = _embedding(draw, size.words, width // 4, False)
        self.stack = nn.LSTM(width // 4, width, 2)
        for layer, inputs in enumerate((width // 4, width)):
            values = {
                "weight_ih": draw(inputs, 4 * width).T,
                "weight_hh": draw(width, 4 * width).T,
                "bias_ih": torch.tensor([0.0, 1, 0, 0]).repeat_interleave(width),
                "bias_hh": 0,
            }
            _set(self.stack, **{f"{name}_l{layer}": value for name, value in values.items()})
            getattr(self.stack, f"bias_hh_l{layer}").requires_grad_(False)  # Keras has one bias
        self.head = _dense(draw(width, size.words))

    def loss(self, x, y):
        outputs = self.stack(self.embed(x.t()))[0]
        return F.cross_entropy(self.head(outputs.flatten(0, 1)), y.t().flatten())


class Bigru(nn.Module):
    def __init__(self, size, draw, sparse):
        super().__init__()
        width = size.width
        self.embed = _embedding(draw, size.words, width, sparse)
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        for side in ("l0", "l0_reverse"):
            for source in ("ih", "hh"):  # Keras has the update gate first, and PyTorch second
                kernel = draw(width, 3 * width).T.reshape(3, width, width)[[1, 0, 2]]
                values = {"weight": kernel.reshape(-1, width), "bias": 0}
                _set(self.gru, **{f"{name}_{source}_{side}": v for name, v in values.items()})
        self.head = _dense(draw(2 * width, O.CLASSES))

    def loss(self, x, y):
        packed = nn.utils.rnn.pack_padded_sequence(
            self.embed(x), x.count_nonzero(1).cpu(), batch_first=True, enforce_sorted=False
        )
        return F.cross_entropy(self.head(self.gru(packed)[1].transpose(0, 1).flatten(1)), y)


class Transformer(nn.Module):
    def __init__(self, size, draw, sparse):
        super().__init__()
        width, depth = size.width, size.width // O.HEADS
        self.embed = _embedding(draw, size.words, width, sparse)
        self.register_buffer("positions", torch.tensor(O.positions(size)))
        self.blocks = nn.Sequential()
        for _ in range(2):
            block = nn.TransformerEncoderLayer(width, O.HEADS, 4 * width, 0, "gelu", EPSILON, True)
            parts = [torch.tensor(draw(width, O.HEADS, depth)).flatten(1) for _ in "qkv"]
            _set(block.self_attn, in_proj_weight=torch.cat(parts, 1).T, in_proj_bias=0)
            output = draw(O.HEADS, depth, width).reshape(width, width)
            _set(block.self_attn.out_proj, weight=output.T, bias=0)
            block.linear1 = _dense(draw(width, 4 * width))
            block.linear2 = _dense(draw(4 * width, width))
            self.blocks.append(block)
        self.head = _dense(draw(width, O.CLASSES))

    def loss(self, x, y):
        return F.cross_entropy(self.head(self.blocks(self.embed(x) + self.positions).mean(1)), y)


class Conv1d(Images):
    """As images one pixel high, which PyTorch can keep channels-last."""

    def __init__(self, size, draw, sparse):
        super().__init__()
        self.trunk, inputs = nn.Sequential(), O.SENSORS
        for width in (size.width, 2 * size.width, 2 * size.width):
            layer = nn.Conv2d(inputs, width, (1, 5))
            _set(layer, weight=draw(5, inputs, width).T[:, :, None], bias=0)
            self.trunk.extend([layer, nn.MaxPool2d((1, 2)), nn.ReLU()])
            inputs = width
        self.head = _dense(draw(inputs, O.CLASSES))

    def loss(self, x, y):
        return super().loss(x[:, None], y)


class Unet(nn.Module):
    def __init__(self, size, draw, sparse):
        super().__init__()

        def block(inputs, width):
            first, second = (_conv(draw, n, width, bias=True) for n in (inputs, width))
            return nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True))

        def rise(width):
            kernel = draw(2, 2, width, 2 * width).transpose(3, 2, 0, 1)
            layer = _set(nn.ConvTranspose2d(2 * width, width, 2, 2), weight=kernel, bias=0)
            return nn.ModuleList([layer, block(2 * width, width)])

        width = size.width
        self.down = nn.ModuleList([block(1, width), block(width, 2 * width)])
        self.bottom = block(2 * width, 4 * width)
        self.up = nn.ModuleList([rise(2 * width), rise(width)])
        self.head = _conv(draw, width, 1, 1, bias=True)

    def loss(self, x, y):
        x, skips = x.permute(0, 3, 1, 2), []
        for block in self.down:
            skips.append(block(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for rise, block in self.up:
            x = block(torch.cat([rise(x), skips.pop()], 1))
        return F.binary_cross_entropy_with_logits(self.head(x), y.permute(0, 3, 1, 2))


class Recommender(nn.Module):
    def __init__(self, size, draw, sparse):
        super().__init__()
        width = size.width
        self.users, self.items = (_embedding(draw, size.words, width, sparse) for _ in range(2))
        self.hidden, self.head = _dense(draw(2 * width, 2 * width)), _dense(draw(2 * width, 1))

    def loss(self, x, y):
        both = torch.cat([self.users(x[:, 0]), self.items(x[:, 1])], 1)
        return F.mse_loss(self.head(self.hidden(both).relu_()), y)


def build(w, sparse):
    model = globals()[w.kind.capitalize()](w.size, O.kernels(), sparse)
    return model.to(memory_format=torch.channels_last)
