#!/usr/bin/env python3
"""Times a BiC-GAFFA step of the gan program against the same step in PyTorch, on one thread."""

import math
import time
from collections.abc import Callable

from program import train

try:
    import torch
    from torch import Tensor, nn
    from torch.nn.functional import logsigmoid
except ImportError:
    print("gan: skipped, because PyTorch is not installed")
    raise SystemExit(0) from None

LATENT, WIDTH, BATCH = 4, 64, 128
GAMMA1, GAMMA2 = 1000.0, 1.0
STEPS, ROUNDS = 1000, 3


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, WIDTH),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Linear(WIDTH, outputs),
    )


class Trainer:
    """BiC-GAFFA with fused Adam, and one backward pass for all of F / c + G."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.generator, self.y, self.theta = network(LATENT, 2), network(2, 1), network(2, 1)
        self.theta.load_state_dict(self.y.state_dict())
        self.z = torch.zeros((), requires_grad=True)
        self.steps = 0
        angles = torch.arange(8) * math.pi / 4
        self.centres = 2 * torch.stack([angles.cos(), angles.sin()], dim=1)
        self.y_weights = list(self.y.parameters())
        self.theta_weights = list(self.theta.parameters())
        self.main_weights = [*self.generator.parameters(), *self.y_weights, self.z]
        wasserstein = model == "bi-wgan"
        self.blur = 0.0 if wasserstein else 0.5
        self.first_penalty = 0.2 if wasserstein else 0.05
        self.main_adam = torch.optim.Adam(
            [
                {"params": self.generator.parameters(), "lr": 2e-3},
                {"params": self.y_weights, "lr": 3e-4},
                {"params": [self.z], "lr": 3e-3 if wasserstein else 1e-5},
            ],
            betas=(0.5, 0.99),
            fused=True,
        )
        self.theta_adam = torch.optim.Adam(self.theta_weights, 2e-3, (0.5, 0.99), fused=True)

    def terms(
        self, critic: nn.Module, points: Tensor, between: Tensor | None, graph: bool = True
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """F, f and g. `points` holds the real batch and then the fake one."""
        real, fake = critic(points).chunk(2)
        if between is not None:
            (slopes,) = torch.autograd.grad(critic(between).sum(), between, create_graph=graph)
            loss = fake.mean() - real.mean()
            return -loss, loss, slopes.norm(dim=1).max() - 1
        log_real, log_fake = logsigmoid(real), logsigmoid(fake)
        limit = (log_real - log_fake).square().mean() - 0.1 if self.model == "bi-congan" else None
        return -log_fake.mean(), -(log_real + log_fake - fake).mean(), limit

    def step(self) -> None:
        self.steps += 1
        real = self.centres[torch.randint(8, (BATCH,))]
        real += math.hypot(0.02, self.blur) * torch.randn(BATCH, 2)
        fake = self.generator(torch.randn(BATCH, LATENT))
        if self.blur:
            fake = fake + self.blur * torch.randn(BATCH, 2)
        points = torch.cat([real, fake])
        between = None
        if self.model == "bi-wgan":
            between = torch.lerp(fake.detach(), real, torch.rand(BATCH, 1)).requires_grad_()
        z = self.z.item()

        _, loss, limit = self.terms(self.theta, points.detach(), between)
        self.theta_adam.zero_grad()
        (loss if limit is None else loss + z * limit).backward(inputs=self.theta_weights)
        self.pull(self.theta_weights, self.theta_weights, self.y_weights)
        self.theta_adam.step()

        upper, loss, limit = self.terms(self.y, points, between)
        _, theta_loss, theta_limit = self.terms(self.theta, points, between, graph=False)
        total = upper / (self.first_penalty * self.steps**0.3) + loss - theta_loss
        if limit is not None:
            multiplier = max(0.0, z + GAMMA2 * limit.item())
            total = total + multiplier * limit - self.z * theta_limit
            total = total + self.z * ((multiplier - z) / GAMMA2)
        self.main_adam.zero_grad()
        total.backward(inputs=self.main_weights)
        self.pull(self.y_weights, self.theta_weights, self.y_weights)
        self.main_adam.step()
        self.z.data.clamp_(min=0)

    @staticmethod
    @torch.no_grad()
    def pull(moved: list[nn.Parameter], theta: list[nn.Parameter], y: list[nn.Parameter]) -> None:
        """Adds (theta - y) / gamma1 to the gradients of `moved`."""
        gradients = [weights.grad for weights in moved]
        torch._foreach_add_(gradients, torch._foreach_sub(theta, y), alpha=1 / GAMMA1)


def seconds_for(step: Callable[[], None], count: int) -> float:
    start = time.process_time()
    for _ in range(count):
        step()
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    print(f"| Model | gan, ms a step | PyTorch {torch.__version__}, ms a step | Times faster |")
    print("| --- | --- | --- | --- |")
    for model in ("bi-gan", "bi-wgan", "bi-congan"):
        trainer = Trainer(model)
        seconds_for(trainer.step, 50)
        ours, theirs = math.inf, math.inf
        for _ in range(ROUNDS):
            ours = min(ours, train(model, steps=4 * STEPS).seconds / (4 * STEPS))
            theirs = min(theirs, seconds_for(trainer.step, STEPS) / STEPS)
        print(f"| {model} | {1e3 * ours:.3f} | {1e3 * theirs:.3f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
