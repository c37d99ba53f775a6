"""DINOv2's small vision transformer (Oquab et al., 2023), which has seen far more than forests."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

PRETRAINED = "facebook/dinov2-small"
WIDTH = 384
HEADS = 6
LAYERS = 12
TAPPED_LAYERS = (3, 6, 9, 12)  # the early ones still know colour, and the late ones what a thing is
PATCH_PX = 14
TRAINED_GRID = 37
PATCHES_IN_32_PX = 3  # a picture is magnified, or most crowns would fill only a few patches
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_SPREAD = (0.229, 0.224, 0.225)


def pretrained() -> dict[str, Tensor]:
    return load_file(hf_hub_download(PRETRAINED, "model.safetensors"))


class Dino(nn.Module):
    """Takes RGB from 0 to 1. Gives [picture, feature, row, column] for each tapped layer."""

    statistics: Tensor

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterDict(
            {name.replace(".", "/"): nn.Parameter(w.float().clone()) for name, w in weights.items()}
        )
        statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_SPREAD])[..., None, None]
        self.register_buffer("statistics", statistics, persistent=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        grid = [side * PATCHES_IN_32_PX // 32 for side in pixels.shape[2:]]
        tokens = self._embedded(pixels, grid)
        maps = []
        for layer in range(LAYERS):
            tokens = self._layer(tokens, f"encoder/layer/{layer}/")
            if layer + 1 in TAPPED_LAYERS:
                patches = functional.layer_norm(tokens[:, 1:], [WIDTH])
                maps.append(patches.unflatten(1, grid).permute(0, 3, 1, 2))
        return maps

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}/weight"], self.weights[f"{name}/bias"]

    def _embedded(self, pixels: Tensor, grid: list[int]) -> Tensor:
        mean, spread = self.statistics
        size = [PATCH_PX * count for count in grid]
        pixels = functional.interpolate((pixels - mean) / spread, size, mode="bilinear")
        squares = pixels.unfold(2, PATCH_PX, PATCH_PX).unfold(3, PATCH_PX, PATCH_PX)
        weight, bias = self._pair("embeddings/patch_embeddings/projection")
        patches = functional.linear(squares.movedim(1, 3).flatten(3), weight.flatten(1), bias)
        places = self.weights["embeddings/position_embeddings"].detach()
        trained = places[:, 1:].unflatten(1, (TRAINED_GRID, TRAINED_GRID)).permute(0, 3, 1, 2)
        patches = patches + functional.interpolate(trained, grid, mode="bicubic").movedim(1, 3)
        summary = self.weights["embeddings/cls_token"] + places[:, :1]
        return torch.cat([summary.expand(len(pixels), -1, -1), patches.flatten(1, 2)], 1)

    def _layer(self, tokens: Tensor, prefix: str) -> Tensor:
        def linear(name: str, x: Tensor) -> Tensor:
            return functional.linear(x, *self._pair(prefix + name))

        def normed(name: str) -> Tensor:
            return functional.layer_norm(tokens, [WIDTH], *self._pair(prefix + name), eps=1e-6)

        x = normed("norm1")
        query, key, value = (
            linear(f"attention/attention/{name}", x).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        x = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = linear("attention/output/dense", x)
        tokens = tokens.addcmul(x, self.weights[f"{prefix}layer_scale1/lambda1"])
        x = linear("mlp/fc2", functional.gelu(linear("mlp/fc1", normed("norm2"))))
        return tokens.addcmul(x, self.weights[f"{prefix}layer_scale2/lambda1"])
