"""Train a small spectrogram detector on fake scenes alone, and score it on others.

python docs/detector.py [MODEL] [--steps 600]

The network marks the centre line of each burst, and says how far the band's edges lie from it. Each connected
piece of line is a box. Boxes are rows of (left, top, right, bottom) as shares of the image.
"""

import argparse
from collections.abc import Iterable
from itertools import islice

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor, nn
from torch.utils.data import DataLoader

import reformer

SIZE, STRIDE = 128, 2  # pixels a side of an image, and for each cell of the network's output
CELLS = SIZE // STRIDE
BATCH, RATE = 8, 6e-3
CORE = 0.3  # of a box's height, either side of its middle, that counts as its centre line
LINE_WEIGHT = 4  # of a cell on a line in the loss, since few are
LEAST_SCORE = 0.8  # the mean probability of a piece of line that is reported
Batch = tuple[Tensor, Tensor]  # images (N, 1, SIZE, SIZE), and YOLO's rows (N, K, 5) filled up with -1


class Detector(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()

        def layer(inputs: int, *shape: int, **options: object) -> nn.Module:
            convolution = nn.Conv2d(inputs, width, *shape, bias=False, **options)
            return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU())

        self.first = layer(1, 6, STRIDE, 2)
        reaches = [(1, 1), (2, 2), (1, 4), (3, 8), (1, 2)]  # in frequency and in time
        self.layers = nn.ModuleList(layer(width, 3, padding=reach, dilation=reach) for reach in reaches)
        self.last = nn.Conv2d(width, 3, 1)

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, CELLS, CELLS): the line's logit, the offset in cells to the box's middle, its log height."""
        x = self.first(images.contiguous(memory_format=torch.channels_last))
        for layer in self.layers:
            x = x + layer(x)
        return self.last(x)


def targets(rows: Tensor) -> Tensor:
    """What the network should give for YOLO's rows (N, K, 5)."""
    label, x, y, width, height = (rows * CELLS)[..., None, None].unbind(2)
    centres = torch.arange(CELLS) + 0.5
    offset = y - centres[:, None]
    line = (label >= 0) & (offset.abs() <= (CORE * height).clamp(min=0.75))
    line = line & ((x - centres).abs() <= (width / 2).clamp(min=0.5))
    values = torch.stack(torch.broadcast_tensors(line.float(), offset, height.clamp(min=1e-3).log()), 2)
    return (values * line[:, :, None]).sum(1) / line.sum(1, keepdim=True).clamp(min=1)


def train(batches: Iterable[Batch], steps: int) -> Detector:
    network = Detector().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps)
    for images, rows in islice(batches, steps):
        found, wanted = network(images), targets(rows)
        line = wanted[:, 0]
        loss = 10 * F.binary_cross_entropy_with_logits(found[:, 0], line, 1 + (LINE_WEIGHT - 1) * line)
        loss = loss + ((found - wanted)[:, 1:].abs().sum(1) * line).sum() / line.sum().clamp(min=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def detect(network: Detector, image: Tensor) -> Tensor:
    """The boxes (K, 4) in one image (1, SIZE, SIZE)."""
    logits, offsets, heights = network(image[None])[0]
    pieces, count = ndimage.label(logits > 0, torch.ones(3, 3))
    boxes = []
    for piece in range(1, count + 1):
        y, x = torch.from_numpy(pieces == piece).nonzero().T
        if logits[y, x].sigmoid().mean() > LEAST_SCORE:
            middle, half = (y + 0.5 + offsets[y, x]).median(), heights[y, x].median().exp() / 2
            boxes.append([x.min(), middle - half, x.max() + 1, middle + half])
    return torch.tensor(boxes).reshape(-1, 4) / CELLS


def f1_score(network: Detector, batches: Iterable[Batch], overlap: float = 0.5) -> float:
    """A box is found if a detection's intersection with it is at least `overlap` of their union."""
    hits = total = 0
    for images, labels in batches:
        for image, rows in zip(images, labels, strict=True):
            centres, sizes = rows[rows[:, 0] >= 0, 1:].split(2, 1)
            true, found = torch.cat([centres - sizes / 2, centres + sizes / 2], 1), detect(network, image)
            low, high = true[:, None, :2].maximum(found[:, :2]), true[:, None, 2:].minimum(found[:, 2:])
            both = (high - low).clamp(min=0).prod(2)
            union = sizes.prod(1)[:, None] + (found[:, 2:] - found[:, :2]).prod(1) - both
            matched = both >= overlap * union
            hits += min(int(matched.any(0).sum()), int(matched.any(1).sum()))
            total += len(true) + len(found)
    return 2 * hits / total


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", help="by default the bundled one")
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args(arguments)
    torch.manual_seed(0)
    scenes = reformer.SceneDataset(reformer.load(args.model), image_size=SIZE, length=1 << 15, seed=0)
    loader = DataLoader(scenes, BATCH)  # each pass over it has new scenes
    return f1_score(train(loader, args.steps), islice(loader, 10))


if __name__ == "__main__":
    print(f"F1 on new fake scenes: {main():.3f}")
