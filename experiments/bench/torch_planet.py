"""PlaNet at the paper's sizes in plain eager PyTorch: one CEM decision, and one update."""

import torch
from timing import main, report
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

STOCHASTIC, BELIEF, HIDDEN, ACTIONS, EMBEDDING = 30, 200, 200, 6, 1024


def with_relus(*layers: nn.Module) -> nn.Sequential:
    """Return the layers with a ReLU between each two."""
    return nn.Sequential(*[x for layer in layers for x in (layer, nn.ReLU(inplace=True))][:-1])


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        features, down, up = STOCHASTIC + BELIEF, nn.Conv2d, nn.ConvTranspose2d
        self.enter, self.cell = nn.Linear(STOCHASTIC + ACTIONS, HIDDEN), nn.GRUCell(HIDDEN, BELIEF)
        self.prior, self.posterior = (
            with_relus(nn.Linear(size, HIDDEN), nn.Linear(HIDDEN, 2 * STOCHASTIC))
            for size in (BELIEF, BELIEF + EMBEDDING)
        )
        self.reward = with_relus(*map(nn.Linear, (features, 300, 300, 300), (300, 300, 300, 1)))
        self.encoder = with_relus(
            *(down(a, b, 4, 2) for a, b in ((3, 32), (32, 64), (64, 128), (128, 256))), nn.Flatten()
        )
        self.spread = nn.Linear(features, 1024)
        self.decoder = with_relus(
            up(1024, 128, 5, 2), up(128, 64, 5, 2), up(64, 32, 6, 2), up(32, 3, 6, 2)
        )

    def recur(self, sample: Tensor, action: Tensor, belief: Tensor) -> Tensor:
        return self.cell(self.enter(torch.cat([sample, action], -1)).relu_(), belief)


def gaussian(output: Tensor) -> Normal:
    mean, raw = output.chunk(2, -1)
    return Normal(mean, nn.functional.softplus(raw) + 0.1, validate_args=False)


@torch.inference_mode()
def decide(model: Model, candidates: int = 1000, horizon: int = 12) -> list[float]:
    mean, std = torch.zeros(horizon, 1, ACTIONS), torch.ones(horizon, 1, ACTIONS)
    for _ in range(10):
        plans = (mean + std * torch.randn(horizon, candidates, ACTIONS)).clamp_(-1, 1)
        sample, belief = torch.zeros(candidates, STOCHASTIC), torch.zeros(candidates, BELIEF)
        returns = torch.zeros(candidates)
        for action in plans:
            belief = model.recur(sample, action, belief)
            sample = gaussian(model.prior(belief)).rsample()
            returns += model.reward(torch.cat([sample, belief], -1))[:, 0]
        elites = plans[:, returns.topk(100).indices]
        std, mean = torch.std_mean(elites, 1, correction=0, keepdim=True)
    return mean[0, 0].tolist()


def loss(model: Model, frames: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
    """Take uint8 frames `[T, B, 64, 64, 3]`, which makes the convolutions channels-last."""
    images = ((frames >> 3) + torch.rand(frames.shape)).flatten(0, 1).permute(0, 3, 1, 2) / 32 - 0.5
    embeddings = model.encoder(images).unflatten(0, rewards.shape)
    sample, belief = (torch.zeros(rewards.shape[1], size) for size in (STOCHASTIC, BELIEF))
    steps = []
    for action, embedding in zip(actions, embeddings, strict=True):
        belief = model.recur(sample, action, belief)
        posterior = model.posterior(torch.cat([belief, embedding], -1))
        sample = gaussian(posterior).rsample()
        steps.append((sample, belief, posterior))
    samples, beliefs, posteriors = map(torch.cat, zip(*steps, strict=True))
    features = torch.cat([samples, beliefs], -1)
    kl = kl_divergence(gaussian(posteriors), gaussian(model.prior(beliefs))).sum(-1)
    decoded = model.decoder(model.spread(features)[..., None, None])
    errors = nn.functional.mse_loss(decoded, images, reduction="sum") / len(images)
    errors += 10 * nn.functional.mse_loss(model.reward(features)[:, 0], rewards.flatten())
    return errors / 2 + (kl - 3).relu().mean()


def cem() -> None:
    model = Model()
    report(lambda: decide(model))


def pixels(chunk: int = 2500) -> None:
    """Sum the gradient over `chunk` frames at a time."""
    model = Model().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, eps=1e-4, fused=True)
    frames = torch.randint(256, (50, 50, 64, 64, 3), dtype=torch.uint8)
    batch = frames, torch.rand(50, 50, ACTIONS), torch.rand(50, 50)

    def update() -> float:
        optimizer.zero_grad()
        for part in zip(*(x.split(chunk // 50, 1) for x in batch), strict=True):
            (loss(model, *part) * chunk / 2500).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1000)
        optimizer.step()
        return norm.item()

    report(update)


def product() -> None:
    x = torch.randn(2000, 2000)
    report(lambda: (x @ x)[0, 0].item())


if __name__ == "__main__":
    if torch.cuda.is_available():
        torch.set_default_device("cuda")
    main(globals())
