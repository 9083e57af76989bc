//! The `linalg` dialect. Its named ops are data: subscripts and a body.

use super::{Arith, Complex, Math, OpKind, YIELD, dialect};

pub(super) const NAMED: &str = "<< indexing_maps = @indexing_maps >> attrs #operands attrs r*?";

dialect! { Linalg "linalg" {
    Broadcast "broadcast" "#operands dimensions = @dimensions attrs #destinations",
    Contract "contract" NAMED,
    Elementwise "elementwise" "#kind << indexing_maps = @indexing_maps >> attrs #operands attrs r*?",
    FillRng2d "fill_rng_2d" NAMED,
    Generic "generic" "#trait #operands #generic_attrs region r*?",
    Index "index" "word@dim : r",
    Map "map" "#payload #operands #body #destinations",
    Pack "pack" "%0 << padding_value ( %2 : t2 ) >> << outer_dims_perm = @outer_dims_perm >> inner_dims_pos = @inner_dims_pos inner_tiles = mixed3@static_inner_tiles into %1 : t0 -> t1 r=1",
    Reduce "reduce" "#payload #operands dimensions = @dimensions #body #destinations",
    Softmax "softmax" "attrs dimension ( @dimension ) #operands r*?",
    Transpose "transpose" "#operands permutation = @permutation attrs #destinations",
    Unpack "unpack" "%0 << outer_dims_perm = @outer_dims_perm >> inner_dims_pos = @inner_dims_pos inner_tiles = mixed2@static_inner_tiles into %1 : t0 -> t1 r=1",
    Yield "yield" YIELD,
}}

/// A named op of linalg.
#[derive(Debug, PartialEq, Eq)]
pub struct NamedOp {
    /// Its full name.
    pub name: &'static str,
    /// The loops that index each shaped operand, the result last; empty for an elementwise op. In the
    /// first operand, `D`, `H` and `W` slide a window: `h * stride + H * dilation`.
    pub subscripts: &'static str,
    /// What it computes.
    pub body: NamedBody,
}

/// What a [`NamedOp`] computes at each point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamedBody {
    /// Adds the product of two inputs, each less its zero point if there are four.
    MultiplyAdd,
    /// Combines the first input in. The second gives only the window's shape.
    Pool {
        /// The op for floats.
        float: Arith,
        /// The op for integers.
        integer: Arith,
    },
    /// Applies the first op to floats, the second to integers and the third to complex numbers.
    Elementwise([Option<OpKind>; 3]),
    /// The input, converted.
    Copy,
    /// `1 / x`
    Reciprocal,
    /// `x * x`
    Square,
}

const fn product(name: &'static str, subscripts: &'static str) -> NamedOp {
    NamedOp { name, subscripts, body: NamedBody::MultiplyAdd }
}

const fn pool(name: &'static str, subscripts: &'static str, float: Arith, integer: Arith) -> NamedOp {
    NamedOp { name, subscripts, body: NamedBody::Pool { float, integer } }
}

const fn each(name: &'static str, body: NamedBody) -> NamedOp {
    NamedOp { name, subscripts: "", body }
}

const fn arith(name: &'static str, float: Arith, integer: Arith, complex: Option<Complex>) -> NamedOp {
    let complex = match complex {
        Some(op) => Some(OpKind::Complex(op)),
        None => None,
    };
    each(name, NamedBody::Elementwise([Some(OpKind::Arith(float)), Some(OpKind::Arith(integer)), complex]))
}

const fn float(name: &'static str, op: OpKind) -> NamedOp {
    each(name, NamedBody::Elementwise([Some(op), None, None]))
}

/// Every named op.
pub static NAMED_OPS: &[NamedOp] = &[
    product("linalg.dot", "k,k,"),
    product("linalg.matvec", "mk,k,m"),
    product("linalg.vecmat", "k,kn,n"),
    product("linalg.matmul", "mk,kn,mn"),
    product("linalg.quantized_matmul", "mk,kn,mn"),
    product("linalg.matmul_transpose_a", "km,kn,mn"),
    product("linalg.matmul_transpose_b", "mk,nk,mn"),
    product("linalg.mmt4d", "mkac,nkbc,mnab"),
    product("linalg.batch_matvec", "bmk,bk,bm"),
    product("linalg.batch_vecmat", "bk,bkn,bn"),
    product("linalg.batch_matmul", "bmk,bkn,bmn"),
    product("linalg.quantized_batch_matmul", "bmk,bkn,bmn"),
    product("linalg.batch_matmul_transpose_a", "bkm,bkn,bmn"),
    product("linalg.batch_matmul_transpose_b", "bmk,bnk,bmn"),
    product("linalg.batch_mmt4d", "zmkac,znkbc,zmnab"),
    product("linalg.batch_reduce_matmul", "bmk,bkn,mn"),
    product("linalg.conv_1d", "W,W,w"),
    product("linalg.conv_2d", "HW,HW,hw"),
    product("linalg.conv_3d", "DHW,DHW,dhw"),
    product("linalg.conv_1d_ncw_fcw", "ncW,fcW,nfw"),
    product("linalg.conv_1d_nwc_wcf", "nWc,Wcf,nwf"),
    product("linalg.conv_2d_nchw_fchw", "ncHW,fcHW,nfhw"),
    product("linalg.conv_2d_nchw_fchw_q", "ncHW,fcHW,nfhw"),
    product("linalg.conv_2d_ngchw_fgchw", "ngcHW,fgcHW,ngfhw"),
    product("linalg.conv_2d_ngchw_gfchw", "ngcHW,gfcHW,ngfhw"),
    product("linalg.conv_2d_ngchw_gfchw_q", "ngcHW,gfcHW,ngfhw"),
    product("linalg.conv_2d_nhwc_fhwc", "nHWc,fHWc,nhwf"),
    product("linalg.conv_2d_nhwc_fhwc_q", "nHWc,fHWc,nhwf"),
    product("linalg.conv_2d_nhwc_hwcf", "nHWc,HWcf,nhwf"),
    product("linalg.conv_2d_nhwc_hwcf_q", "nHWc,HWcf,nhwf"),
    product("linalg.conv_2d_nhwgc_gfhwc", "nHWgc,gfHWc,nhwgf"),
    product("linalg.conv_2d_nhwgc_gfhwc_q", "nHWgc,gfHWc,nhwgf"),
    product("linalg.conv_3d_ncdhw_fcdhw", "ncDHW,fcDHW,nfdhw"),
    product("linalg.conv_3d_ndhwc_dhwcf", "nDHWc,DHWcf,ndhwf"),
    product("linalg.conv_3d_ndhwc_dhwcf_q", "nDHWc,DHWcf,ndhwf"),
    product("linalg.depthwise_conv_1d_ncw_cw", "ncW,cW,ncw"),
    product("linalg.depthwise_conv_1d_nwc_wc", "nWc,Wc,nwc"),
    product("linalg.depthwise_conv_1d_nwc_wcm", "nWc,Wcm,nwcm"),
    product("linalg.depthwise_conv_2d_nchw_chw", "ncHW,cHW,nchw"),
    product("linalg.depthwise_conv_2d_nhwc_hwc", "nHWc,HWc,nhwc"),
    product("linalg.depthwise_conv_2d_nhwc_hwc_q", "nHWc,HWc,nhwc"),
    product("linalg.depthwise_conv_2d_nhwc_hwcm", "nHWc,HWcm,nhwcm"),
    product("linalg.depthwise_conv_2d_nhwc_hwcm_q", "nHWc,HWcm,nhwcm"),
    product("linalg.depthwise_conv_3d_ncdhw_cdhw", "ncDHW,cDHW,ncdhw"),
    product("linalg.depthwise_conv_3d_ndhwc_dhwc", "nDHWc,DHWc,ndhwc"),
    product("linalg.depthwise_conv_3d_ndhwc_dhwcm", "nDHWc,DHWcm,ndhwcm"),
    pool("linalg.pooling_nchw_max", "ncHW,HW,nchw", Arith::MaximumF, Arith::MaxSI),
    pool("linalg.pooling_nchw_sum", "ncHW,HW,nchw", Arith::AddF, Arith::AddI),
    pool("linalg.pooling_ncw_max", "ncW,W,ncw", Arith::MaximumF, Arith::MaxSI),
    pool("linalg.pooling_ncw_sum", "ncW,W,ncw", Arith::AddF, Arith::AddI),
    pool("linalg.pooling_ndhwc_max", "nDHWc,DHW,ndhwc", Arith::MaximumF, Arith::MaxSI),
    pool("linalg.pooling_ndhwc_min", "nDHWc,DHW,ndhwc", Arith::MinimumF, Arith::MinSI),
    pool("linalg.pooling_ndhwc_sum", "nDHWc,DHW,ndhwc", Arith::AddF, Arith::AddI),
    pool("linalg.pooling_nhwc_max", "nHWc,HW,nhwc", Arith::MaximumF, Arith::MaxSI),
    pool("linalg.pooling_nhwc_max_unsigned", "nHWc,HW,nhwc", Arith::MaximumF, Arith::MaxUI),
    pool("linalg.pooling_nhwc_min", "nHWc,HW,nhwc", Arith::MinimumF, Arith::MinSI),
    pool("linalg.pooling_nhwc_min_unsigned", "nHWc,HW,nhwc", Arith::MinimumF, Arith::MinUI),
    pool("linalg.pooling_nhwc_sum", "nHWc,HW,nhwc", Arith::AddF, Arith::AddI),
    pool("linalg.pooling_nwc_max", "nWc,W,nwc", Arith::MaximumF, Arith::MaxSI),
    pool("linalg.pooling_nwc_max_unsigned", "nWc,W,nwc", Arith::MaximumF, Arith::MaxUI),
    pool("linalg.pooling_nwc_min", "nWc,W,nwc", Arith::MinimumF, Arith::MinSI),
    pool("linalg.pooling_nwc_min_unsigned", "nWc,W,nwc", Arith::MinimumF, Arith::MinUI),
    pool("linalg.pooling_nwc_sum", "nWc,W,nwc", Arith::AddF, Arith::AddI),
    arith("linalg.add", Arith::AddF, Arith::AddI, Some(Complex::Add)),
    arith("linalg.sub", Arith::SubF, Arith::SubI, Some(Complex::Sub)),
    arith("linalg.mul", Arith::MulF, Arith::MulI, Some(Complex::Mul)),
    arith("linalg.div", Arith::DivF, Arith::DivSI, Some(Complex::Div)),
    arith("linalg.div_unsigned", Arith::DivF, Arith::DivUI, None),
    arith("linalg.max", Arith::MaximumF, Arith::MaxSI, None),
    arith("linalg.min", Arith::MinimumF, Arith::MinSI, None),
    arith("linalg.select", Arith::Select, Arith::Select, None),
    float("linalg.negf", OpKind::Arith(Arith::NegF)),
    float("linalg.abs", OpKind::Math(Math::AbsF)),
    float("linalg.ceil", OpKind::Math(Math::Ceil)),
    float("linalg.erf", OpKind::Math(Math::Erf)),
    float("linalg.exp", OpKind::Math(Math::Exp)),
    float("linalg.floor", OpKind::Math(Math::Floor)),
    float("linalg.log", OpKind::Math(Math::Log)),
    float("linalg.powf", OpKind::Math(Math::PowF)),
    float("linalg.round", OpKind::Math(Math::Round)),
    float("linalg.rsqrt", OpKind::Math(Math::Rsqrt)),
    float("linalg.sqrt", OpKind::Math(Math::Sqrt)),
    float("linalg.tanh", OpKind::Math(Math::Tanh)),
    each("linalg.copy", NamedBody::Copy),
    each("linalg.fill", NamedBody::Copy),
    each("linalg.reciprocal", NamedBody::Reciprocal),
    each("linalg.square", NamedBody::Square),
];
