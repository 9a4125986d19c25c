"""The PyTorch workloads. Each builder returns a function that submits one step, and has run it to its steady state."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import nn
from torch.nn import functional

Step = Callable[[], None]

LAYERS, WIDTH, HEADS, HIDDEN, VOCABULARY = 12, 768, 12, 3072, 50304
CONVOLUTIONS, CHANNELS, IMAGES, CLASSES = 9, 64, (64, 3, 112, 112), 1000
CACHED_TOKENS, REPLAYS = 256, 8
# DDP rebuilds its buckets in the second step.
SETTLING_STEPS = 3


def settled(step: Step) -> Step:
    for _ in range(SETTLING_STEPS):
        step()
    return step


class Trainer:
    def __init__(self, model: nn.Module) -> None:
        self.model = nn.parallel.DistributedDataParallel(model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)

    def step(self, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = functional.cross_entropy(self.model(inputs).flatten(0, -2), targets.flatten())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def on_tokens(trainer: Trainer, batch: int, length: int) -> Step:
    inputs, targets = torch.randint(VOCABULARY, (2, batch, length), device="cuda")
    return partial(trainer.step, inputs, targets)


@cache
def transformer() -> Trainer:
    with torch.device("cuda"):
        blocks = [nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, batch_first=True) for _ in range(LAYERS)]
        model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY))
    trainer = Trainer(model)
    # Lasting state that is first allocated in a large step would pin that step's huge blocks of memory.
    settled(on_tokens(trainer, 1, 64))
    return trainer


def large() -> Step:
    """Workers prepare side by side, and the GPU has no room for all their full batches: one sequence loads the code."""
    on_tokens(transformer(), 1, 1024)()
    return on_tokens(transformer(), 16, 1024)


def launch_bound() -> Step:
    return on_tokens(transformer(), 1, 64)


def cnn() -> Step:
    with torch.device("cuda"):
        layers = []
        for inputs in [IMAGES[1]] + [CHANNELS] * (CONVOLUTIONS - 1):
            layers += [nn.Conv2d(inputs, CHANNELS, 3, padding=1), nn.BatchNorm2d(CHANNELS), nn.ReLU()]
        model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS, CLASSES))
        images, labels = torch.randn(IMAGES), torch.randint(CLASSES, IMAGES[:1])
    return settled(partial(Trainer(model).step, images, labels))


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) / shape[-1] ** 0.5


class DecoderLayer:
    def __init__(self) -> None:
        self.qkv, self.out = random(3 * WIDTH, WIDTH), random(WIDTH, WIDTH)
        self.up, self.down = random(HIDDEN, WIDTH), random(WIDTH, HIDDEN)
        self.keys, self.values = random(2, HEADS, CACHED_TOKENS, WIDTH // HEADS)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = functional.linear(functional.layer_norm(x, (WIDTH,)), self.qkv).view(3, HEADS, 1, -1)
        self.keys[:, -1:] = key
        self.values[:, -1:] = value
        attended = (query @ self.keys.transpose(1, 2)).softmax(-1) @ self.values
        x = x + functional.linear(attended.reshape(1, WIDTH), self.out)
        hidden = functional.gelu(functional.linear(functional.layer_norm(x, (WIDTH,)), self.up))
        return x + functional.linear(hidden, self.down)


class Decoder:
    """One token through every layer, as a graph. This object owns the tensors at which the graph points."""

    def __init__(self) -> None:
        self.layers = [DecoderLayer() for _ in range(LAYERS)]
        self.token = random(1, WIDTH)
        settled(self.decode)
        self.graph = torch.cuda.CUDAGraph()
        # The process group's watchdog may query events meanwhile.
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
            self.decode()

    def decode(self) -> None:
        x = self.token
        for layer in self.layers:
            x = layer(x)

    def replay(self) -> None:
        for _ in range(REPLAYS):
            self.graph.replay()


BUILDERS: dict[str, Callable[[], Step]] = {
    "large": large,
    "launch-bound": launch_bound,
    "cnn": cnn,
    "decode": lambda: settled(Decoder().replay),
}
