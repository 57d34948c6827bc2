"""Element-wise operators, casts and random draws."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tools.models.sweep.entry import Entry
from tools.models.sweep.graph import BOOL, F16, F32, F64, I32, I64, U8, Bounds, Graph, element

_POSITIVE, _UNIT = (0.1, 4), (-0.95, 0.95)


def _unary(g: Graph, bounds: Bounds | None = None, **attributes: Any) -> None:
    g.run(g.data(g.tokens(), bounds=bounds), **attributes)


def _binary(g: Graph, bounds: Bounds | None = None, **attributes: Any) -> None:
    """The bounds are the second operand's."""
    shape = g.tokens()
    g.run(g.data(shape), g.data(shape, bounds=bounds), **attributes)


def _with_row(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.table(shape[-1:], bounds=_POSITIVE))


def _with_column(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data((*shape[:-1], 1), bounds=_POSITIVE))


def _by_channel(g: Graph) -> None:
    shape = g.maps()
    g.run_to_image(g.image(shape), g.table((shape[1], 1, 1)))


def _scale_image(g: Graph) -> None:
    picture = g.image((1, 3, g.extent(96, 416), g.extent(96, 416)), bounds=(0, 255))
    g.run_to_image(picture, scale=1 / 128, bias=[-0.9, -1.0, -1.1])


def _with_scalars(g: Graph, values: tuple[float, ...], bounds: Bounds | None = None) -> None:
    g.run(g.data(g.tokens(), bounds=bounds), *map(g.scalar, values))


def _of_three(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape), g.data(shape), g.data(shape))


def _power(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape, bounds=_POSITIVE), g.data(shape))


def _where(g: Graph) -> None:
    shape = g.tokens()
    g.run(g.data(shape, BOOL), g.data(shape), g.data(shape))


def _mask(g: Graph) -> None:
    length = g.extent(48, 256)
    scores = g.data((1, 12, length, length))
    g.run(g.data((1, 1, length, length), BOOL), scores, g.scalar(-10))


def _cast(to: DTypeLike, *sources: DTypeLike) -> Entry:
    build = partial(_unary, bounds=(0, 100), to=element(to))
    return Entry("Cast", f"to {np.dtype(to).name}", build, sources)


def _uniform_like(g: Graph) -> None:
    g.run(g.data(g.tokens(), bounds=(0, 1)))


def _dropout(g: Graph) -> None:
    g.run(g.data(g.tokens()), g.scalar(0.1), g.scalar(True, BOOL))


def _multinomial(g: Graph) -> None:
    g.run(g.data((g.extent(16, 32), g.extent(1000, 32000))), sample_size=512)


ENTRIES = (
    Entry("Abs Neg Sign", "", _unary, (F32, I64)),
    Entry("Relu Sigmoid Tanh Exp Erf Gelu", "", _unary, (F32, F16)),
    Entry("Sin Cos Tanh Exp Floor", "", _unary, (F64,)),
    Entry("Asinh Atan Ceil Cos Cosh Floor Round Sin Sinh IsInf IsNaN", "", _unary),
    Entry("Celu Elu HardSigmoid HardSwish LeakyRelu Mish Selu", "", _unary),
    Entry("Shrink Softplus Softsign ThresholdedRelu", "", _unary),
    Entry(
        "Affine ParametricSoftplus ScaledTanh", "", partial(_unary, alpha=1.5, beta=0.5), opset=9
    ),
    Entry("Scale", "", partial(_unary, scale=0.5), opset=9),
    Entry("ImageScaler", "", _scale_image, nhwc=True, opset=9),
    Entry("Swish", "", _unary, opset=24),
    Entry("Gelu", "tanh", partial(_unary, approximate="tanh")),
    Entry("com.microsoft.Gelu com.microsoft.QuickGelu", "", _unary),
    Entry("com.microsoft.BiasGelu com.microsoft.FastGelu", "", _with_row),
    Entry("Acos Asin Atanh Tan", "", partial(_unary, bounds=_UNIT)),
    Entry("Acosh", "", partial(_unary, bounds=(1, 10))),
    Entry("Log Reciprocal", "", partial(_unary, bounds=_POSITIVE)),
    Entry("Sqrt", "", partial(_unary, bounds=_POSITIVE), (F32, F16, F64)),
    Entry("Clip", "", partial(_with_scalars, values=(0, 6)), (F32, F16, I64)),
    Entry("Not", "", _unary, (BOOL,)),
    Entry("BitwiseNot", "", _unary, (I32, U8)),
    Entry("Add Mul", "", _binary, (F32, F16, F64, I32, I64)),
    Entry("Sub Max Min Equal Less Greater", "", _binary, (F32, I64)),
    Entry("LessOrEqual GreaterOrEqual", "", _binary, (F32, I64)),
    Entry("Div", "", partial(_binary, bounds=(1, 50)), (F32, F16, I64)),
    Entry("Mod", "", partial(_binary, bounds=(1, 50)), (I64,)),
    Entry("Mod", "fmod", partial(_binary, bounds=(1, 50), fmod=1)),
    Entry("Add Mul", "with a row", _with_row),
    Entry("Sub Div", "with a column", _with_column),
    Entry("Add Mul PRelu", "by channel", _by_channel, nhwc=True),
    Entry("Mul Greater", "with a scalar", partial(_with_scalars, values=(2,))),
    Entry("Pow", "", _power),
    Entry("Pow", "square", partial(_with_scalars, values=(2,)), (F32, F16)),
    Entry("Pow", "cube", partial(_with_scalars, values=(3,))),
    Entry("Pow", "to 0.3", partial(_with_scalars, values=(0.3,), bounds=_POSITIVE)),
    Entry("Sum Mean", "of three", _of_three),
    Entry("And Or Xor", "", _binary, (BOOL,)),
    Entry("BitwiseAnd BitwiseOr BitwiseXor", "", _binary, (I64, U8)),
    Entry("BitShift", "", partial(_binary, bounds=(0, 8), direction="RIGHT"), (U8,)),
    Entry("Where", "", _where, (F32, F16, I64)),
    Entry("Where", "masking scores", _mask),
    _cast(F32, F16, F64, I32, I64, U8, BOOL),
    _cast(F16, F32),
    _cast(F64, F32),
    _cast(I64, F32, I32, BOOL),
    _cast(I32, I64),
    _cast(U8, F32),
    _cast(BOOL, F32, I64),
    Entry("CastLike", "to float16", lambda g: g.run(g.data(g.tokens()), g.scalar(0, F16))),
    Entry("BitCast", "to int32", partial(_unary, to=element(I32)), opset=26),
    Entry("Dropout", "", _unary),
    Entry("Dropout", "training", _dropout, is_random=True),
    Entry("Bernoulli RandomNormalLike RandomUniformLike", "", _uniform_like, is_random=True),
    Entry("RandomNormal RandomUniform", "", lambda g: g.run(shape=g.tokens()), is_random=True),
    Entry("Multinomial", "", _multinomial, is_random=True),
)
