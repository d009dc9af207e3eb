"""Small ONNX models for the fuzzers to start from: each kind of op, and what gets rewritten."""

import re
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

# One model a paragraph, from x [N, 2, 4, 4] to y; a leading number is its opset.
# F[2,3] stands for float weights of that shape, I[2,3] for that list of integers, R[2,3] for that
# list of floats, and round brackets for a scalar.
BODIES = """
a = Conv<strides=[1,1], pads=[1,1,1,1], dilations=[1,1], group=1>(x, F[2,2,3,3], F[2])
b = BatchNormalization<epsilon=0.1>(a, F[2], F[2], F[2], F[2])  c = Relu(b)  y = Add(c, x)

a = Conv<auto_pad="SAME_UPPER", group=2, kernel_shape=[3,3]>(x, F[2,1,3,3])
b = Mul(a, F[2,1,1])  c = Add(b, F[1,2,1,1])  y = Clip(c, R(0), R(6))

a = Pad(x, I[0,0,1,1,0,0,1,1])  y = Conv<strides=[2,2]>(a, F[3,2,1,1])

a = Reshape(x, I[0,2,-1])  y = Conv<dilations=[2]>(a, F[2,2,3])

y = ConvTranspose<strides=[2,2], output_padding=[1,1], pads=[1,0,0,1], group=2>(x, F[2,1,2,2], F[2])

y = ConvTranspose<output_shape=[6,6], dilations=[1,1]>(x, F[2,1,3,3])

y, i = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, dilations=[1,1], pads=[0,0,1,1]>(x)

y = AveragePool<kernel_shape=[3,3], count_include_pad=1, pads=[1,1,1,1], strides=[1,2]>(x)

a = GlobalAveragePool(x)  b = Flatten<axis=1>(a)  y = Gemm<transB=1, alpha=2.0>(b, F[3,2], F[3])

a = MatMul(x, F[4,3])  b = Add(a, F[3])  y = Softmax<axis=-1>(b)

a = Transpose<perm=[0,1,3,2]>(x)  b = MatMul(x, a)  c = Div(b, R(2))  d = Add(c, F[4,4])
e = Softmax<axis=-1>(d)  y = MatMul(e, x)

a = Transpose<perm=[0,2,3,1]>(x)  b = Mul(a, F[2])  c = Relu(b)  y = Transpose<perm=[0,3,1,2]>(c)

a = Div(x, R(1.4142135))  b = Erf(a)  c = Add(b, R(1))  d = Mul(x, c)  y = Mul(d, R(0.5))

17 a = ReduceMean<axes=[-1]>(x)  b = Sub(x, a)  c = Pow(b, R(2))  d = ReduceMean<axes=[-1]>(c)
e = Add(d, R(0.001))  f = Sqrt(e)  g = Div(b, f)  h = Mul(g, F[4])  y = Add(h, F[4])

a = Sigmoid(x)  b = Mul(x, a)  c = HardSigmoid<alpha=0.2>(b)  y = PRelu(c, F[2,1,1])

a = Shape<start=0, end=2>(x)  b = Gather<axis=0>(a, I(0))  c = Unsqueeze(b, I[0])
d = Concat<axis=0>(c, I[-1])  y = Reshape<allowzero=0>(x, d)

a = Slice(x, I[0,3], I[1,0], I[1,2], I[1,-1])  b = Squeeze(a, I[1])  y = Tile(b, I[1,2,1])

a, b = Split<axis=2>(x, I[1,3])  c, d = Split<axis=3, num_outputs=2>(b)  y = Concat<axis=1>(c, d)

a = Pad<mode="reflect">(x, I[1,2], R(1), I[3])  y = Pad<mode="wrap">(a, I[0,0,1,-1,0,0,2,1])

y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , R[1,1,2,1.5])

y = Resize<mode="cubic", antialias=1, axes=[2,3], exclude_outside=1>(x, , , I[3,6])

y = Resize<coordinate_transformation_mode="tf_crop_and_resize", nearest_mode="ceil",
keep_aspect_ratio_policy="not_larger", axes=[2,3]>(x, R[0,0,1,1], , I[3,3])

y = GridSample<mode="cubic", padding_mode="reflection", align_corners=1>(x, F[1,2,2,2])

y = RoiAlign<output_height=2, output_width=2, sampling_ratio=0, spatial_scale=1.0>(x, F[1,4], I[0])

y = NonMaxSuppression<center_point_box=0>(F[1,3,4], F[1,2,3], I[2], R[0.5], R[0])

y, i = TopK<axis=2, largest=1>(x, I[2])

a = ArgMax<axis=1, keepdims=0>(x)  y = OneHot<axis=1>(a, I(3), R[0,1])

a = ArgMin<axis=3>(x)  b = GatherElements<axis=3>(x, a)
y = ScatterElements<axis=3, reduction="add">(x, a, b)

a = GatherND<batch_dims=0>(x, I[0,1])  y = ScatterND(x, I[0,1], a)

a = Less(x, F[4])  b = Not(a)  c = Where(b, x, F[1])  d = NonZero(c)  y = Cast<to=1>(d)

a = Cast<to=7>(x)  b = Add(a, I[5])  c = Div(b, I[2])  d = Mod(c, I[3])  e = Pow(d, I[2])
f = Mul(e, I[7])  g = Neg(f)  h = ReduceSum(g, I[1])  i = CumSum(h, I(2))  y = CastLike(i, x)

a = Range(I(0), I(4), I(1))  b = Cast<to=1>(a)  c = ConstantOfShape(I[4,4])  d = EyeLike<k=1>(c)
e = Expand(b, I[4,1])  f = Trilu<upper=0>(e, I(1))  y = Sum(x, d, f)

a = SpaceToDepth<blocksize=2>(x)  y = DepthToSpace<blocksize=2, mode="CRD">(a)

a = Einsum<equation="...ij,jk->...ik">(x, F[4,2])  y = Einsum<equation="abcd,abce->ade">(a, x)

a = LayerNormalization<axis=-1>(x, F[4], F[4])  b = InstanceNormalization(a, F[2], F[2])
c = GroupNormalization<num_groups=2>(b, F[2], F[2])  d = LRN<size=3>(c)
e = LpNormalization<axis=1, p=2>(d)  y = RMSNormalization<axis=2>(e, F[4,4])

a = ReduceMax<keepdims=0>(x, I[1,-1])  b = LogSoftmax<axis=1>(a)  y = Hardmax<axis=0>(b)

y = Attention<is_causal=1, softcap=1.0>(x, x, x, F[4,4])

a = Reshape(x, I[0,4,8])  y = Attention<q_num_heads=2, kv_num_heads=2>(a, a, a)

y = RotaryEmbedding<interleaved=1, rotary_embedding_dim=4>(x, F[1,4,2], F[1,4,2])

9 a = Upsample<mode="nearest">(x, R[1,1,2,2])  b = Slice<starts=[1], ends=[9], axes=[2]>(a)
c = Pad<pads=[0,0,0,1,0,0,0,1], value=1.0>(b)  d = Clip<min=0.0, max=6.0>(c)
e = Unsqueeze<axes=[0]>(d)  f = Softmax<axis=2>(e)  g = Dropout(f)  y, i = TopK<k=1>(g)

7 a = Add(x, F[4])  b, c = Split<axis=1, split=[1,1]>(a)
y = Squeeze<axes=[1]>(b)

a = Constant<value_ints=[0,-1]>()  b = local.twice<slope=0.5>(x)  y = Reshape(b, a)
"""
FUNCTION = """<domain: "local", opset_import: ["": 23]>
twice<slope>(p) => (q) { r = LeakyRelu<alpha: float = @slope>(p)  q = Add(r, r) }"""


def constant(kind: str, bracket: str, text: str) -> np.ndarray:
    if kind == "F":
        shape = [int(size) for size in text.split(",")]
        return np.random.default_rng(0).uniform(0.1, 1, shape).astype("float32")
    values = np.array(text.split(",")).astype("int64" if kind == "I" else "float32")
    return values.reshape(()) if bracket == "(" else values


def model(body: str) -> onnx.ModelProto:
    constants: list[onnx.TensorProto] = []

    def name_constant(match: re.Match[str]) -> str:
        constants.append(numpy_helper.from_array(constant(*match.groups()), f"k{len(constants)}"))
        return str(constants[-1].name)

    opset, body = body.split(" ", 1) if body[0].isdigit() else ("23", body)
    body = re.sub(r"\b([FIR])([\[(])([^\])]*)[\])]", name_constant, body)
    result = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]>'
        f"seed (float[N,2,4,4] x) => (float[] y) {{ {body} }}"
        + (FUNCTION if "local." in body else "")
    )
    result.graph.initializer.extend(constants)
    return result


def models() -> Iterator[onnx.ModelProto]:
    return map(model, BODIES.strip().split("\n\n"))
