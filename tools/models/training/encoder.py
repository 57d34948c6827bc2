"""The transformer encoder that both sides train, and its batch."""

import torch
from torch import nn
from torch.nn import functional

_WORDS, _CLASSES, _TOKENS, _ROWS = 1000, 10, 128, 16
_LAYERS, _WIDTH, _HEADS, _HIDDEN = 4, 256, 4, 1024


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.up, self.down = nn.Linear(_WIDTH, _HIDDEN), nn.Linear(_HIDDEN, _WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(x).split(_WIDTH, dim=-1)
        q, k, v = (part.reshape(-1, _TOKENS, _HEADS, _WIDTH // _HEADS) for part in parts)
        heads = functional.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v)))
        x = self.first_norm(x + self.out(heads.transpose(1, 2).reshape(-1, _TOKENS, _WIDTH)))
        return self.second_norm(x + self.down(functional.gelu(self.up(x))))


class _Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORDS, _WIDTH)
        self.places = nn.Parameter(torch.randn(_TOKENS, _WIDTH))
        self.layers = nn.Sequential(*(_Layer() for _ in range(_LAYERS)))
        self.head = nn.Linear(_WIDTH, _CLASSES)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = self.layers(self.words(tokens) + self.places)
        return functional.cross_entropy(self.head(x.mean(dim=1)), labels)


def make() -> tuple[nn.Module, dict[str, torch.Tensor]]:
    torch.manual_seed(0)
    model = _Encoder()
    # The exporter would merge parameters that are equal.
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.01 * torch.randn_like(weight)
    tokens = torch.randint(_WORDS, (_ROWS, _TOKENS))
    return model, {"tokens": tokens, "labels": torch.randint(_CLASSES, (_ROWS,))}
