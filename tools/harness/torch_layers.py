"""Runs a network as the calls that PyTorch's own modules make, fused attention included."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from .arrays import Array, Shape
from .layers import EPSILON, Layer, Value


def channels_last(x: Value) -> Value:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


class TorchLayers:
    add = staticmethod(torch.add)
    matmul = staticmethod(torch.matmul)
    relu = staticmethod(torch.relu_)
    gelu = staticmethod(functional.gelu)
    sigmoid = staticmethod(torch.sigmoid)

    def __init__(self, device: str, floats: torch.dtype) -> None:
        self._device = device
        self._floats = floats

    def constant(self, value: Array) -> Value:
        tensor = torch.from_numpy(value).contiguous()
        return tensor.to(self._device, self._floats if tensor.is_floating_point() else tensor.dtype)

    def dense(self, weight: Array, bias: Array) -> Layer:
        w, b = self.constant(weight.T), self.constant(bias)
        return lambda x: functional.linear(x, w, b)

    def conv(self, weight: Array, bias: Array, stride: int) -> Layer:
        w, b, pad = self.constant(weight), self.constant(bias), weight.shape[-1] // 2
        return lambda x: functional.conv2d(x, w, b, stride, pad)

    def layer_norm(self, scale: Array, bias: Array) -> Layer:
        s, b, shape = self.constant(scale), self.constant(bias), scale.shape
        return lambda x: functional.layer_norm(x, shape, s, b, EPSILON)

    def embedding(self, table: Array) -> Layer:
        rows = self.constant(table)
        return lambda ids: functional.embedding(ids, rows)

    def attention(self, qkv: Sequence[Value], mask: Value, heads: int, head_width: int) -> Value:
        batch, tokens, width = qkv[0].shape
        q, k, v = (x.view(batch, tokens, heads, head_width).transpose(1, 2) for x in qkv)
        mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        return mixed.transpose(1, 2).reshape(batch, tokens, width)

    def transpose(self, x: Value, order: Shape) -> Value:
        return x.permute(order)

    def concat(self, parts: Sequence[Value]) -> Value:
        return torch.cat(tuple(parts), 1)

    def max_pool(self, x: Value, stride: int) -> Value:
        return functional.max_pool2d(x, 3, stride, 1)

    def image_mean(self, x: Value) -> Value:
        return x.mean((2, 3))


class StaticLayers(TorchLayers):
    """For torch.compile at its best."""

    def constant(self, value: Array) -> Value:
        tensor = channels_last(super().constant(value))
        # As a module's parameters are. Its CUDA Graph would copy any other tensor on every run.
        torch._dynamo.mark_static_address(tensor)
        return tensor
