"""An expression for each derivative: in Lua, in PyTorch, and the operands a, b, c... of both.

An operand is a shape, perhaps after a letter: p for positive values, u for values between 0 and 1,
c for complex ones, s for a Hermitian positive matrix, i for integers below 3, m for a mask, and z
for values with zeros among them. Without PyTorch's form, only central differences judge a case.
"""

import numpy as np

SAME_NAME = """negative positive abs sign square reciprocal floor ceil trunc exp exp2 expm1 erf sin
    cos tan arctan sinh cosh tanh arcsinh deg2rad rad2deg relu selu sigmoid conj"""
IN_FUNCTIONAL = "silu softplus softsign mish gelu hardswish"
BINARY = "add subtract multiply divide maximum minimum fmax fmin logaddexp hypot arctan2 copysign"
COMPLEX = """negative square reciprocal sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin
    arccos arctan sinh cosh tanh arcsinh arccosh arctanh abs conj real imag angle"""

ELEMENTWISE = [
    *[(f"a:{name}()", f"torch.{name}(a)", "3,4") for name in SAME_NAME.split()],
    *[(f"(a * 3):{name}()", f"F.{name}(a * 3)", "3,4") for name in IN_FUNCTIONAL.split()],
    *[
        (f"a:{name}()", f"a.{name}()", "p3,4")
        for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p"]
    ],
    *[(f"a:{name}()", f"a.{name}()", "u3,4") for name in ["arcsin", "arccos", "arctanh"]],
    *[(f"ts.{name}(a, b)", f"torch.{name}(a, b)", "2,1,4 3,1") for name in BINARY.split()],
    *[(f"a:{name}()", f"torch.{name}(a)", "c2,3") for name in COMPLEX.split()],
    ("a:sign()", "a.sgn()", "c2,3"),
    ("a * b / c", "a * b / c", "c2,3 3 c3"),
    ("a ^ b", "a ** b", "c2,3 c3"),
    ("(a + 1):arccosh()", "(a + 1).arccosh()", "p5"),
    ("a:cbrt()", "a ** (1 / 3)", "p5"),
    ("a:rint()", "a.round()", "5"),
    ("a:round(1) + a", "a.round(decimals=1) + a", "5"),
    ("a ^ b", "a ** b", "p2,3 3"),
    ("a ^ 2, a ^ 3, a ^ 0, a ^ 1, 2 ^ a", "a ** 2, a ** 3, a ** 0, a ** 1, 2 ** a", "z2,3"),
    ("a % b", "a % b", "2,3 u3"),
    ("ts.fmod(a, b)", "torch.fmod(a, b)", "2,3 u3"),
    ("a // b + a", None, "2,3 u3"),
    ("ts.nextafter(a, b)", "a + 0 * b", "2,3 3"),
    ("a:clip(b, c)", "a.clamp(b, c)", "4,5 5 4,1"),
    ("a:clip(-0.5, 0.5)", "a.clamp(-0.5, 0.5)", "4,5"),
    ("ts.where(a, b, c)", "torch.where(a, b, c)", "m4,3 3 4,1"),
    ("ts.add_relu(a, b)", "(a + b).relu()", "4,3 3"),
    ("ts.leaky_relu(a, b)", "torch.where(a > 0, a, a * b)", "4,3 3"),
    (
        "require('tshell.core').op('elu')(a, b), a:elu(0.5)",
        "torch.where(a > 0, a, b * a.expm1()), F.elu(a, 0.5)",
        "4,3 3",
    ),
    ("a:gelu_tanh()", "F.gelu(a, approximate='tanh')", "4,3"),
    ("require('tshell.core').op('hardsigmoid')(a, b, c)", "(a * b + c).clamp(0, 1)", "4,3 u3 u3"),
    ("ts.multiply_add(a, b, c)", "a * b + c", "4,3 3 4,1"),
    ("a * b", "a * b", "4,3 i3"),
    ("a:nan_to_num()", "a.nan_to_num()", "4,3"),
]

SHAPES = [
    ("a:reshape({4, -1})", "a.reshape(4, -1)", "2,3,4"),
    ("a:transpose({2, 0, -2}), a.T", "a.permute(2, 0, 1), a.permute(2, 1, 0)", "2,3,4"),
    ("a:moveaxis(0, -1), a:swapaxes(0, 1)", "a.movedim(0, -1), a.swapaxes(0, 1)", "2,3,4"),
    ("a:broadcast_to({2, 3, 4})", "a.expand(2, 3, 4)", "3,1"),
    ("a:squeeze(), a:expand_dims(1), a:ravel()", "a.squeeze(), a[:, None], a.ravel()", "3,1,2"),
    ("a:flip(1), a:roll(2, 1)", "a.flip(1), a.roll(2, 1)", "3,5"),
    ("a:diagonal(1, 2, 0)", "a.diagonal(1, 2, 0)", "3,2,4"),
    ("a:diag(), a:diag():diag(1), a:trace()", "a.diag(), a.diag().diag(1), a.trace()", "3,3"),
    ("a:tril(), a:triu(1)", "a.tril(), a.triu(1)", "3,4"),
    ("ts.concat({a, b, a}, -1)", "torch.cat([a, b, a], -1)", "2,3 2,1"),
    ("ts.stack({a, b}, 1)", "torch.stack([a, b], 1)", "2,3 2,3"),
    ("table.unpack(a:split(3, 1))", "a.chunk(3, 1)", "2,6"),
    ("a:tile({2, 1, 3})", "a.tile(2, 1, 3)", "2,2"),
    ("a:repeat_(2, 1)", "a.repeat_interleave(2, 1)", "2,3"),
    ("a:pad({{1, 0}, {2, 3}})", "F.pad(a, (2, 3, 1, 0))", "2,3"),
    *[(f"a:pad(3, '{mode}')", None, "2,4") for mode in ["edge", "reflect", "symmetric", "wrap"]],
    ("ts.complex(a, b)", "torch.complex(a, b.expand(2, 3))", "2,3 3"),
    ("a:astype('complex128') * b", "a * b", "3 c3"),
    ("a:copy(), ts.tensor(a), a:to('cpu'):to(a.device)", "a, a, a", "2,3"),
    ("a:view(a.dtype)", "a", "2,3"),
    ("a:copy():view(a:real().dtype)", "torch.view_as_real(a).flatten(-2)", "c2,3"),
    ("ts.full({2, 3}, a[0], {dtype = a.dtype, device = a.device})", "a[0].expand(2, 3)", "3"),
    ("a:diff(2, 1)", "a.diff(2, 1)", "2,5"),
]

INDEXING = [
    ("a[1], a['1:, ::2'], a['..., None, -1']", "a[1], a[1:, ::2], a[..., None, -1]", "3,4,2"),
    ("a['::-2, 3:0:-1']", "a.flip(0)[::2, 1:4].flip(1)", "3,4"),
    ("a[{1, 2}] * a[{0, 0}]", "a[1, 2] * a[0, 0]", "3,4"),
    ("a[b]", "a[b]", "3,4 i2,5"),
    ("a[{':', b, b}]", "a[:, b, b]", "2,3,4 i5"),
    ("a[b]", "a[b]", "3,4 m3,4"),
    ("a:take(b - 3, 1)", "a[:, b - 3]", "2,3,2 i2,4"),
    ("a:take_along_axis(b, 1)", "a.take_along_dim(b, 1)", "2,3 i2,5"),
    ("a:take_along_axis(b, 1)", "a.take_along_dim(b, 1)", "1,3 i2,5"),
    ("a:sort(0), a:sort(1, true)", "a.sort(0)[0], a.sort(1, descending=True)[0]", "4,3"),
    ("(a:topk(2))", "a.topk(2)[0]", "3,5"),
    ("ts.interp(a, b:sort(), c)", None, "6 5 5"),
    ("ts.bincount(a, b)", None, "i6 6"),
]

WRITES = [
    ("local y = a * 2; y[1] = b; return y", None, "3,4 4"),
    ("local y = a * 2; y[':, 1'] = 0; return y", None, "3,4"),
    ("local y = ts.zeros_like(a); y[0] = a[1]; y[2] = a[1] * a[0]; return y", None, "3,4"),
    ("local y = a * 2; y[b] = c; return y", None, "3,2 i5 5,2"),
    ("local y = a * 2; y[b] = c[0]; return y", None, "3,4 m3,4 2"),
    ("local y = a * 2; local row = y[1]; y:multiply_(b); return row", None, "3,4 4"),
    ("local y = a * 2; y[1]:multiply_(b); return y, y.T[2]", None, "3,4 4"),
    ("local y = ts.ones_like(a); local t = y.T; y['1:']:add_(a[':2']); return t", None, "3,4"),
    ("local y = a.T * 2; y[0]:add_(y[1]); y[1]:square_(); return y", None, "3,4"),
    ("local y = a * 2; y['1:'] = y[':-1']; return y", None, "4,2"),
    ("local y = a * 2; y[1]:multiply_(0):add_(1); return y", None, "3,4"),
    ("local y = a * 2; y:multiply_(y):sin_():relu_(); return y", None, "3,4"),
    ("local y = a * 2; y:clip_(-1, 1); return y", None, "3,4"),
    ("local y = ts.zeros_like(a); ts.multiply(a[0], b, {out = y[1]}); return y", None, "3,4 4"),
    ("local y = ts.zeros_like(a); a:sum(0, {out = y[1]}); return y", None, "3,4"),
    *[
        (f"local y = a * 2; y:put_along_axis(b, c, 1, {how}); return y", None, "2,3 i2,4 2,4")
        for how in ["nil", "'add'", "'max'", "'min'"]
    ],
]

REDUCTIONS = [
    *[
        (
            f"a:{name}(), a:{name}(1), a:{name}(-1, true)",
            f"a.{peer}(), a.{peer}(1), a.{peer}(-1, True)",
            "2,3,4",
        )
        for name, peer in [
            ("sum", "sum"),
            ("mean", "mean"),
            ("prod", "prod"),
            ("max", "amax"),
            ("min", "amin"),
            ("nansum", "nansum"),
            ("nanmean", "nanmean"),
            ("nanmax", "amax"),
            ("nanmin", "amin"),
            ("nanprod", "prod"),
        ]
    ],
    ("a:sum({0, 2}), a:prod({2, 0})", "a.sum((0, 2)), a.prod(2).prod(0)", "2,3,2"),
    ("a:prod(1)", "a.prod(1)", "z4,3"),
    (
        "a:prod(1), a:cumprod(1), a:var(1)",
        "a.prod(1), a.cumprod(1), a.var(1, correction=0)",
        "c2,3",
    ),
    ("require('tshell.core').reduce.sum_squares(a, 1)", "a.square().sum(1)", "3,4"),
    ("a:var(1), a:std({ddof = 1})", "a.var(1, correction=0), a.std()", "3,4"),
    ("a:nanvar(1), a:nanstd(0)", "a.var(1, correction=0), a.std(0, correction=0)", "3,4"),
    ("a:average(1, b)", "(a * b).sum(1) / b.sum()", "3,4 p4"),
    ("a:cov(), a:corrcoef()", "a.cov(), a.corrcoef()", "3,5"),
    ("a:median(1), a:quantile(0.3, 0)", "a.quantile(0.5, 1), a.quantile(0.3, 0)", "3,4"),
    ("a:ptp(1)", "a.amax(1) - a.amin(1)", "3,4"),
    ("a:logsumexp(1)", "a.logsumexp(1)", "3,4"),
    ("a:cumsum(0), a:cumsum(-1)", "a.cumsum(0), a.cumsum(-1)", "3,4"),
    ("a:cumprod(1), a:cumprod(0)", "a.cumprod(1), a.cumprod(0)", "z3,6"),
    (
        "local scan = require('tshell.core').scan; return scan.max(a, 0), scan.min(a, 1)",
        "a.cummax(0)[0], a.cummin(1)[0]",
        "4,5",
    ),
    *[
        (f"ts.linalg.norm(a, {order}, 1)", f"torch.linalg.norm(a, {peer}, 1)", "3,4")
        for order, peer in [(2, 2), (1, 1), (3, 3), ("ts.inf", "np.inf")]
    ],
]

PRODUCTS = [
    *[
        ("a:matmul(b)", "a @ b", shapes)
        for shapes in [
            "3,4 4,2",
            "4 4",
            "4 2,4,3",
            "2,3,4 4",
            "2,3,4 4,5",
            "2,1,3,4 5,4,2",
            "c3,4 c4,2",
            "0,4 4,2",
        ]
    ],
    ("a:matmul(b.T)", "a @ b.T", "2,3,4 5,4"),
    ("a:dot(b), a:outer(b), a:vecdot(b)", "a.dot(b), a.outer(b), a.dot(b)", "4 4"),
    ("ts.tensordot(a, b, 2)", "torch.tensordot(a, b, 2)", "2,3,4 3,4,2"),
    ("ts.cross(a, b)", "torch.linalg.cross(a, b)", "2,3 2,3"),
    *[
        (f"ts.einsum('{equation}', {names})", f"torch.einsum('{equation}', {names})", shapes)
        for equation, names, shapes in [
            ("ij,jk", "a, b", "2,3 3,4"),
            ("bij,bjk,k->ib", "a, b, c", "2,3,4 2,4,2 2"),
            ("ii", "a", "3,3"),
            ("iij->ji", "a", "3,3,2"),
            ("ij,k->i", "a, b", "2,3 4"),
            ("...ij,...j->...i", "a, b", "2,1,3,4 5,4"),
            ("ij,ij->i", "a, b", "3,1 3,4"),
            ("ij,j", "a, b", "c2,3 c3"),
        ]
    ],
    *[
        (
            f"ts.fft.{name}(a, {length}, 0, '{norm}')",
            f"torch.fft.{name}(a, {length}, 0, '{norm}')",
            shape,
        )
        for name, shape in [
            ("fft", "c5,2"),
            ("fft", "5,2"),
            ("ifft", "c5,2"),
            ("rfft", "5,2"),
            ("irfft", "c4,2"),
        ]
        for length, norm in [(5, "backward"), (4, "ortho"), (8, "forward")]
    ],
    ("ts.fft.rfft2(a), ts.fft.fftshift(a)", "torch.fft.rfft2(a), torch.fft.fftshift(a)", "3,4"),
]

HERMITIAN = "(a + a:conj().mT)", "(a + a.mH)"
LINALG = [
    *[
        ("ts.linalg.solve(a, b)", "torch.linalg.solve(a, b)", shapes)
        for shapes in ["s3,3 3", "s2,3,3 3,2", "s2,3,3 3", "c3,3 c3,2"]
    ],
    *[
        (
            f"ts.linalg.{name}(a)",
            f"tuple(torch.linalg.{name}(a))" if name == "slogdet" else f"torch.linalg.{name}(a)",
            shape,
        )
        for name in ["inv", "det", "slogdet", "svdvals", "pinv"]
        for shape in ["2,3,3", "c3,3"]
    ],
    (
        "ts.linalg.pinv(a), ts.linalg.pinv(a.T)",
        "torch.linalg.pinv(a), torch.linalg.pinv(a.T)",
        "4,2",
    ),
    ("(ts.linalg.lstsq(a, b))", "torch.linalg.pinv(a) @ b", "5,2 5"),
    ("ts.linalg.matrix_power(a, 3)", "a @ a @ a", "3,3"),
    ("ts.linalg.norm(a, 'nuc'), ts.linalg.norm(a)", "torch.linalg.norm(a, 'nuc'), a.norm()", "3,4"),
    *[
        (f"ts.linalg.{name}({HERMITIAN[0]})", f"torch.linalg.{name}({HERMITIAN[1]})", shape)
        for name in ["cholesky", "eigvalsh"]
        for shape in ["s2,3,3", "cs3,3"]
    ],
    *[
        (
            f"select(2, ts.linalg.eigh({HERMITIAN[0]})):abs()",
            f"torch.linalg.eigh({HERMITIAN[1]})[1].abs()",
            shape,
        )
        for shape in ["3,3", "c3,3"]
    ],
    *[
        ("ts.linalg.qr(a)", "tuple(torch.linalg.qr(a))", shape)
        for shape in ["2,3,3", "4,2", "2,4", "c4,2", "c2,3"]
    ],
    *[
        (
            "local u, s, v = ts.linalg.svd(a, false); return u:abs(), s, v:abs(), u:matmul(v)",
            None,
            shape,
        )
        for shape in ["3,3", "4,2", "2,4", "c3,2"]
    ],
    ("local w, v = ts.linalg.eig(a); return w, v:abs()", None, "c3,3"),
    ("(ts.linalg.eigvals(a) ^ 2):sum()", "(torch.linalg.eigvals(a) ** 2).sum()", "3,3"),
]

ATTEND = "F.scaled_dot_product_attention"
LAYERS = [
    ("a:softmax(0), a:log_softmax()", "a.softmax(0), a.log_softmax(-1)", "3,4"),
    ("ts.layer_norm(a, b, c)", "F.layer_norm(a, (3, 4), b, c)", "2,3,4 3,4 3,4"),
    ("ts.layer_norm(a)", "F.layer_norm(a, (4,))", "2,3,4"),
    ("ts.rms_norm(a, b, {eps = 0.01})", "F.rms_norm(a, (4,), b, 0.01)", "2,3,4 4"),
    ("ts.group_norm(a, 2, b, c)", "F.group_norm(a, 2, b, c)", "2,4,3,2 4 4"),
    ("ts.batch_norm(a, b, c, d, e)", None, "2,3,4 3 p3 3 3"),
    (
        "ts.nn.BatchNorm(3):to(a.device):astype(a.dtype):train()(a)",
        "F.batch_norm(a, None, None, training=True)",
        "2,3,4",
    ),
    ("ts.conv(a, b, c)", "F.conv1d(a, b, c)", "2,3,6 4,3,2 4"),
    ("ts.conv(a, b, c, 1, 1)", "F.conv2d(a, b, c, 1, 1)", "2,3,5,4 4,3,3,3 4"),
    (
        "ts.conv(a, b, nil, {2, 3}, {1, 0}, {2, 1}, 2)",
        "F.conv2d(a, b, None, (2, 3), (1, 0), (2, 1), 2)",
        "2,4,8,7 6,2,2,3",
    ),
    ("ts.conv(a, b, nil, 2, 1, 1, 3)", "F.conv2d(a, b, None, 2, 1, 1, 3)", "2,3,6,6 3,1,3,3"),
    ("ts.conv(a, b)", "F.conv2d(a, b)", "2,1,4,3 1,1,2,2"),
    ("ts.conv(a, b, nil, 1, 1)", "F.conv1d(a, b, None, 1, 1)", "1,70,5 2,70,3"),
    ("ts.conv(a, b, nil, 2, 3)", "F.conv2d(a, b, None, 2, 3)", "1,2,4,3 2,2,1,1"),
    ("ts.conv(a, b, {padding = 'same'})", "F.conv2d(F.pad(a, (1, 2, 0, 1)), b)", "1,2,4,5 3,2,2,4"),
    ("ts.conv(a, b, {stride = 2})", "F.conv3d(a, b, stride=2)", "1,2,4,5,3 2,2,2,2,2"),
    ("ts.max_pool(a, 2)", "F.max_pool2d(a, 2)", "2,2,5,4"),
    ("ts.max_pool(a, 3, 2, 1, 1, true)", "F.max_pool2d(a, 3, 2, 1, 1, True)", "1,2,6,5"),
    ("ts.max_pool(a, 2, 1, 0, 2)", "F.max_pool1d(a, 2, 1, 0, 2)", "1,2,7"),
    *[
        (
            f"ts.avg_pool(a, 3, 2, 1, 1, {ceil}, {count})".lower(),
            f"F.avg_pool2d(a, 3, 2, 1, {ceil}, {count})",
            "1,2,6,5",
        )
        for ceil in (False, True)
        for count in (False, True)
    ],
    ("ts.avg_pool(a, 3, 2, 'same')", None, "1,2,6"),
    *[
        (
            f"ts.resize(a, {{7, 3}}, '{mode}', {more})",
            f"F.interpolate(a, (7, 3), mode='{peer}', {options})",
            "1,2,4,5",
        )
        for mode, peer, more, options in [
            ("nearest", "nearest", "nil", ""),
            ("linear", "bilinear", "true", "align_corners=True"),
            ("cubic", "bicubic", "false", ""),
            ("linear", "bilinear", "false, true", "antialias=True"),
        ]
    ],
    ("ts.attention(a, b, c)", f"{ATTEND}(a, b, c)", "2,3,4 2,5,4 2,5,2"),
    (
        "ts.attention(a, b, c, nil, true, 0.3)",
        f"{ATTEND}(a, b, c, is_causal=True, scale=0.3)",
        "2,4,3 2,4,3 2,4,3",
    ),
    ("ts.attention(a, b, c, d)", f"{ATTEND}(a, b, c, d)", "2,3,4 2,5,4 2,5,2 3,5"),
    ("ts.attention(a, b, c, d)", f"{ATTEND}(a, b, c, d)", "2,6,4 2,2,4 2,2,2 m6,2"),
    ("ts.attention(a, b, c)", f"{ATTEND}(a, b, c, enable_gqa=True)", "1,4,3,2 1,2,5,2 1,2,5,2"),
]

LOSSES = [
    (
        "ts.mse_loss(a, b), ts.l1_loss(a, b, 'sum')",
        "F.mse_loss(a, b), F.l1_loss(a, b, reduction='sum')",
        "3,2 3,2",
    ),
    ("ts.huber_loss(a, b, 'none', 0.7)", "F.huber_loss(a, b, 'none', 0.7)", "4,3 4,3"),
    ("ts.cross_entropy(a, b)", "F.cross_entropy(a, b)", "5,3 i5"),
    (
        "ts.cross_entropy(a, b, {weight = ts.stop_gradient(c), ignore_index = 1, label_smoothing = 0.2})",
        "F.cross_entropy(a, b, c.detach(), ignore_index=1, label_smoothing=0.2)",
        "2,3,4 i2,4 p3",
    ),
    ("ts.cross_entropy(a, b, {axis = -1})", "F.cross_entropy(a.mT, b)", "2,4,3 i2,4"),
    (
        "ts.cross_entropy(a, b, {label_smoothing = 0.1})",
        "F.cross_entropy(a, b, label_smoothing=0.1)",
        "4,3 u4,3",
    ),
    ("ts.nll_loss(a, b, {reduction = 'none'})", "F.nll_loss(a, b, reduction='none')", "5,3 i5"),
    ("ts.binary_cross_entropy(a, b)", "F.binary_cross_entropy(a, b)", "u5 u5"),
    (
        "ts.binary_cross_entropy_with_logits(a, b, {pos_weight = 2})",
        "F.binary_cross_entropy_with_logits(a, b, pos_weight=a.new_tensor(2))",
        "5 u5",
    ),
    ("ts.kl_div(a, b, 'batchmean')", "F.kl_div(a, b, reduction='batchmean')", "2,3 u2,3"),
]

CONTROL = [
    (
        "ts.checkpoint(function(x) return (x * b):sin(), x:exp() end)(a * a)",
        "(a * a * b).sin(), (a * a).exp()",
        "2,3 3",
    ),
    (
        "local f = ts.checkpoint(ts.tanh); return ts.checkpoint(function(x) return f(f(x) * b) end)(a)",
        None,
        "2,3 3",
    ),
    (
        "ts.custom_gradient(ts.multiply, function(g, _, x, y) return g * y, g * x end)(a:sin(), b)",
        "a.sin() * b",
        "3 3",
    ),
    (
        "ts.compile(function(x) return ((x * b):tanh() + x):sum(1) * x:max(1) end)(a)",
        "((a * b).tanh() + a).sum(1) * a.amax(1)",
        "2,3 3",
    ),
    (
        "ts.tensor({a[0] * a[1], 2.5, a:sum()}, a.dtype)",
        "torch.stack([a[0] * a[1], a.new_tensor(2.5), a.sum()])",
        "3",
    ),
]

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "shapes": SHAPES,
    "indexing": INDEXING,
    "writes": WRITES,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "linalg": LINALG,
    "layers": LAYERS,
    "losses": LOSSES,
    "control": CONTROL,
}


def draw(random, spec):
    kinds, shape = spec.rstrip("0123456789,"), spec.lstrip("pucsimz")
    shape = tuple(map(int, shape.split(",")))
    if kinds in ("i", "m"):
        return random.integers(0, 3, shape) if kinds == "i" else random.random(shape) < 0.6
    if kinds in ("p", "u"):
        return random.uniform(0.5, 2, shape) if kinds == "p" else random.uniform(0.1, 0.9, shape)
    x = random.normal(size=shape)
    if "c" in kinds:
        x = x + 1j * random.normal(size=shape)
    if "s" in kinds:
        return x @ x.conj().swapaxes(-1, -2) + 2 * np.eye(shape[-1])
    return np.where(random.random(shape) < 0.3, 0, x) if "z" in kinds else x
