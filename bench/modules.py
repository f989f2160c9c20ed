"""PyTorch modules in the styles that people publish. Weights are seeded, except ResNet-18's, which are trained."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Module: Any = nn.Module


def _conv(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1, stride: int = 1) -> list[Any]:
    padding = kernel // 2 * dilation
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    ]


def _group_norm_conv(inputs: int, outputs: int) -> list[Any]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]


class UNet(Module):
    """Bilinear upsampling, padded to the skip connection so that any size goes."""

    def __init__(self, conv: Callable[[int, int], list[Any]], widths: tuple[int, ...], align_corners: bool) -> None:
        super().__init__()
        self.align_corners = align_corners
        self.down = nn.ModuleList(nn.Sequential(*conv(a, b), *conv(b, b)) for a, b in pairwise((3, *widths)))
        self.up = nn.ModuleList(nn.Sequential(*conv(a + b, b), *conv(b, b)) for a, b in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block, skip in zip(self.up, reversed(skips), strict=True):
            x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=self.align_corners)
            x = functional.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            x = block(torch.cat([skip, x], 1))
        return self.head(x)


class ChannelNorm(Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.gain = nn.Parameter(torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.gain * self.mix(self.spatial(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


def convnext() -> Any:
    layers = [nn.Conv2d(3, 96, 4, stride=4), ChannelNorm(96), *map(ConvNextBlock, [96] * 3)]
    for narrow, wide in pairwise((96, 192, 384)):
        layers += [ChannelNorm(narrow), nn.Conv2d(narrow, wide, 2, stride=2), *map(ConvNextBlock, [wide] * 3)]
    return nn.Sequential(*layers, ChannelNorm(384), nn.Conv2d(384, 8, 1))


class DeepLab(Module):
    """A stride-8 backbone, a pyramid of dilated convolutions with or without image pooling, and a bilinear head."""

    def __init__(self, pools_image: bool) -> None:
        super().__init__()
        strided = (layer for a, b in pairwise((3, 32, 64, 128)) for layer in (*_conv(a, b, stride=2), *_conv(b, b)))
        self.backbone = nn.Sequential(*strided, *_conv(128, 256, dilation=2))
        shapes = [(1, 1), (3, 6), (3, 12), (3, 18)]
        self.pyramid = nn.ModuleList(nn.Sequential(*_conv(256, 256, *shape)) for shape in shapes)
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), *_conv(256, 256, 1)) if pools_image else None
        self.head = nn.Sequential(
            *_conv(256 * (len(shapes) + pools_image), 256, 1), *_conv(256, 256), nn.Conv2d(256, 8, 1)
        )

    def forward(self, image: Tensor) -> Tensor:
        x = self.backbone(image)
        branches = [branch(x) for branch in self.pyramid]
        if self.pooled is not None:
            branches.append(functional.interpolate(self.pooled(x), size=x.shape[2:], mode="bilinear"))
        return functional.interpolate(self.head(torch.cat(branches, 1)), size=image.shape[2:], mode="bilinear")


class DenseBlock(Module):
    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.growing = nn.ModuleList(nn.Conv2d(width + index * growth, growth, 3, padding=1) for index in range(4))
        self.fuse = nn.Conv2d(width + 4 * growth, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.growing:
            features.append(functional.leaky_relu(conv(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.fuse(torch.cat(features, 1))


class Esrgan(Module):
    """Two groups of three residual dense blocks, and twice the size out."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.trunk = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1)
        self.groups = nn.ModuleList(nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(2))
        self.last = nn.Sequential(
            nn.Upsample(scale_factor=2),
            nn.Conv2d(64, 64, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 3, 3, padding=1),
        )

    def forward(self, image: Tensor) -> Tensor:
        x = first = self.first(image)
        for group in self.groups:
            x = x + 0.2 * group(x)
        return self.last(first + self.trunk(x))


class ResidualBlock(Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = _conv(inputs, outputs, stride=outputs // inputs)
        self.conv2, self.bn2, _ = _conv(outputs, outputs)
        self.downsample = (
            nn.Identity() if inputs == outputs else nn.Sequential(*_conv(inputs, outputs, 1, stride=2)[:2])
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(Module):
    """timm/resnet18.a1_in1k (Wightman et al., Apache-2.0)."""

    def __init__(self) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        super().__init__()
        self.conv1, self.bn1, _ = _conv(3, 64, 7, stride=2)
        stages = (nn.Sequential(ResidualBlock(a, b), ResidualBlock(b, b)) for a, b in pairwise((64, 64, 128, 256, 512)))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(512, 1000)
        self.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))

    def features(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.features(x).mean((2, 3)))


class DenseResNet18(ResNet18):
    """Without its pooling: 1000 logits at stride 32."""

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.features(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SmallVit(Module):
    """Segments 64x64 chips, and no other size."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.position = nn.Conv2d(3, 64, 8, stride=8), nn.Parameter(torch.randn(1, 64, 64))
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)))
        self.head = nn.ConvTranspose2d(64, 4, 8, stride=8)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.blocks(self.embed(x).flatten(2).transpose(1, 2) + self.position)
        return self.head(tokens.transpose(1, 2).unflatten(2, (8, 8)))


class HybridSN(Module):
    """Three convolutions that also slide along the bands, one that does not, and three dense layers."""

    def __init__(self, bands: int = 30, patch: int = 25, classes: int = 16, padding: int = 0) -> None:
        super().__init__()
        spectral = [nn.Conv3d(a, b, (depth, 3, 3)) for a, b, depth in ((1, 8, 7), (8, 16, 5), (16, 32, 3))]
        self.spectral = nn.Sequential(*(layer for conv in spectral for layer in (conv, nn.ReLU())))
        self.spatial = nn.Sequential(nn.Conv2d(32 * (bands - 12), 64, 3, padding=padding), nn.ReLU(), nn.Flatten())
        widths = pairwise((64 * (patch - 8 + 2 * padding) ** 2, 256, 128))
        hidden = (layer for a, b in widths for layer in (nn.Linear(a, b), nn.ReLU(), nn.Dropout(0.4)))
        self.dense = nn.Sequential(*hidden, nn.Linear(128, classes))

    def forward(self, x: Tensor) -> Tensor:
        x = self.spectral(x)
        return self.dense(self.spatial(x.view(x.shape[0], -1, *x.shape[3:])))


MAKERS: dict[str, Callable[[], Any]] = {
    "bilinear-unet": lambda: UNet(_conv, (32, 64, 128, 256), align_corners=True),
    "groupnorm-unet": lambda: UNet(_group_norm_conv, (32, 64, 128, 256), align_corners=False),
    "convnext": convnext,
    "aspp": lambda: DeepLab(pools_image=False),
    "aspp-pooled": lambda: DeepLab(pools_image=True),
    "esrgan": Esrgan,
    "resnet18": DenseResNet18,
    "vit": SmallVit,
}


def make_module(name: str) -> Any:
    """Untrained BatchNorm layers get the statistics of one batch, so that activations keep their scale."""
    torch.manual_seed(0)
    module = MAKERS[name]()
    untrained = [
        layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d) and not layer.num_batches_tracked
    ]
    for layer in untrained:
        layer.momentum = 1.0
    if untrained:
        with torch.no_grad():
            module(torch.randn(4, 3, 64, 64) * torch.rand(4, 3, 1, 1).add(0.5) + torch.randn(4, 3, 1, 1))
    return module.eval()
