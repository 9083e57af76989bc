//! The `tosa` dialect, as the TOSA 1.0 specification defines it.

mod convolution;
mod elementwise;
mod fourier;
mod layout;
mod pool;
mod quantize;
mod reduce;
mod resize;

use super::Lowerer;
use super::array::Array;
use super::build::require;
use super::num::Num;
use super::value::{Results, Value, one};
use crate::mlir::ops::Tosa;
use crate::mlir::{Attribute, Element, Operation, Region};
use crate::scalar::{BinaryOp, Cast, ScalarType};
use crate::{Result, bail, ensure, error};

/// How integers of `element` are widened.
fn sign(element: Element) -> Cast {
    if element.is_unsigned() { Cast::Unsigned } else { Cast::Signed }
}

/// The minimum and the maximum for `element`, under the op's `nan_mode`.
fn extrema(op: &Operation, element: Element) -> Result<[BinaryOp; 2]> {
    let ignores_nan = op.has("nan_mode") && op.case("nan_mode", &["PROPAGATE", "IGNORE"])? == "IGNORE";
    Ok(match element {
        Element::Float(_) if ignores_nan => [BinaryOp::MinNumber, BinaryOp::MaxNumber],
        _ if element.is_unsigned() => [BinaryOp::MinUnsigned, BinaryOp::MaxUnsigned],
        _ => [BinaryOp::Min, BinaryOp::Max],
    })
}

/// An integer clipped to the range of `element`, as one.
fn saturate(value: Num, element: Element, sign: Cast) -> Result<Num> {
    let bits = element.bits()?;
    if bits >= value.ty().bits() {
        return Ok(value.to(element.storage()?));
    }
    let (least, greatest) =
        if sign == Cast::Unsigned { (0, (1 << bits) - 1) } else { (-1 << (bits - 1), (1 << (bits - 1)) - 1) };
    Ok(value.max(least).min(greatest).to(element.storage()?))
}

/// The attribute `name`: `count` numbers, none less than `least`.
fn at_least(least: i64, count: usize, op: &Operation, name: &str) -> Result<Vec<i64>> {
    let values = op.exactly(count, name)?;
    let is_valid = values.iter().all(|value| (least..=i32::MAX.into()).contains(value));
    ensure!(is_valid, Invalid, "`{name}` is {values:?}, but each must be at least {least} and fit 32 bits");
    Ok(values)
}

/// The type that an op on `input` accumulates in, checked against its `acc_type`. 16-bit floats are
/// summed in `F32` whatever that says.
fn accumulator(op: &Operation, input: Element, int16_sum: Element) -> Result<ScalarType> {
    let usual = match input {
        Element::Float(ty) => Element::Float(ty.arithmetic()),
        Element::Integer(..=8, _) => Element::int(32),
        Element::Integer(16, _) => int16_sum,
        _ => input,
    };
    if let Some(Attribute::Type(declared)) = op.attribute("acc_type") {
        let declared = declared.element()?;
        let is_valid = declared == usual || (declared == input && input == Element::Float(ScalarType::F16));
        ensure!(is_valid, Invalid, "the accumulator type for {input} must be {usual}, not {declared}");
    }
    usual.storage()
}

impl<'g> Lowerer<'g> {
    pub fn tosa(&mut self, kind: Tosa, op: &'g Operation) -> Results<'g> {
        one(match kind {
            Tosa::Const => return self.constant_op(op, "values"),
            Tosa::ConstShape => return one(Value::Shape(self.graph.indices(&op.integers("values")?))),
            Tosa::Identity => return self.values(&op.operands),
            Tosa::CondIf => return self.cond_if(op),
            Tosa::WhileLoop => return self.tosa_while(op),
            Tosa::Fft2d | Tosa::Rfft2d => return self.fourier(kind, op),
            Tosa::ApplyScale => return self.apply_scale(op),
            Tosa::Conv2d => self.convolution::<4>(op)?,
            Tosa::Conv3d => self.convolution::<5>(op)?,
            Tosa::DepthwiseConv2d => self.depthwise_convolution(op)?,
            Tosa::TransposeConv2d => self.transposed_convolution(op)?,
            Tosa::FullyConnected => self.convolution::<2>(op)?,
            Tosa::MatMul => self.matmul(op)?,
            Tosa::AvgPool2d => self.average_pool(op)?,
            Tosa::MaxPool2d => self.max_pool(op)?,
            Tosa::Resize => self.resize(op)?,
            Tosa::Rescale => self.rescale(op)?,
            Tosa::Table => self.table(op)?,
            Tosa::ArgMax => self.argmax(op)?,
            Tosa::ReduceAll
            | Tosa::ReduceAny
            | Tosa::ReduceMax
            | Tosa::ReduceMin
            | Tosa::ReduceProduct
            | Tosa::ReduceSum => self.reduction(kind, op)?,
            Tosa::Concat => self.concatenate_operands(op, "axis")?,
            Tosa::Gather => self.gather(op)?,
            Tosa::Scatter => self.scatter(op)?,
            Tosa::Pad | Tosa::Reshape | Tosa::Reverse | Tosa::Slice | Tosa::Tile | Tosa::Transpose => {
                self.rearrange(kind, op)?
            }
            _ => self.tosa_elementwise(kind, op)?,
        })
    }

    /// Operand `place`, which has one element.
    fn single(&mut self, op: &Operation, place: usize) -> Result<(Num<'g>, Element)> {
        let array = self.array(op, place)?;
        Ok((self.only_element(&array)?, array.element))
    }

    fn only_element(&mut self, array: &Array<'g>) -> Result<Num<'g>> {
        require!(
            self,
            array.len().eq(1),
            "a tensor of shape {:?} stands where one element is needed",
            array.shape
        );
        Ok(self.read(&array.reshaped(Vec::new()), &[])[0])
    }

    /// Operand `place`, which is the zero point of a tensor of `element`.
    fn zero_point(&mut self, op: &Operation, place: usize, element: Element) -> Result<Num<'g>> {
        let (value, found) = self.single(op, place)?;
        ensure!(
            found.storage()? == element.storage()?,
            Invalid,
            "the zero point of {element} values cannot be {found}"
        );
        if element.bits()? > 8 {
            require!(
                self,
                value.eq(0),
                "only 8-bit integers may have a zero point other than 0, but {element} has {value}"
            );
            return Ok(value.like(0));
        }
        Ok(value)
    }

    /// Operand `place`, which is a shape of `count` numbers.
    fn shape_operand(&mut self, op: &Operation, place: usize, count: usize) -> Result<Vec<Num<'g>>> {
        let list = self.list(&self.operand(op, place)?)?;
        ensure!(list.len() == count, Invalid, "operand {place} must have {count} values, not {}", list.len());
        Ok(list)
    }

    fn condition(&mut self, value: Option<&Value<'g>>) -> Result<Num<'g>> {
        match value {
            Some(Value::Array(array)) if array.element == Element::BOOL => self.only_element(array),
            _ => bail!(Invalid, "its condition must be a tensor of one i1"),
        }
    }

    fn cond_if(&mut self, op: &'g Operation) -> Results<'g> {
        let operands = self.values(&op.operands)?;
        let condition = self.condition(operands.first())?;
        let inputs =
            |arm: &Region| if arm.arguments.is_empty() { Vec::new() } else { operands[1..].to_vec() };
        self.branch(condition, &self.types(&op.results), |this, arm| {
            this.region(op.region(arm)?, inputs(op.region(arm)?))
        })
    }

    fn tosa_while(&mut self, op: &'g Operation) -> Results<'g> {
        let head = |this: &mut Self, carried: Vec<Value<'g>>| {
            let yields = this.region(op.region(0)?, carried.clone())?;
            Ok((this.condition(yields.first())?, carried))
        };
        self.while_loop(&self.types(&op.results), self.values(&op.operands)?, head, |this, carried| {
            this.region(op.region(1)?, carried)
        })
    }

    /// How many places a window has along one axis. TOSA wants its strides to end exactly at the edge.
    fn window_places(
        &mut self,
        extent: Num<'g>,
        [before, after]: [i64; 2],
        span: Num<'g>,
        stride: i64,
    ) -> Result<Num<'g>> {
        let room = extent + before + after - span;
        require!(
            self,
            room.ge(0),
            "a window of {span} does not fit an extent of {extent} with padding {before} and {after}"
        );
        require!(
            self,
            (room % stride).eq(0),
            "the stride {stride} does not divide the {room} that a window of {span} has to move in an extent of {extent} with padding {before} and {after}"
        );
        Ok(room / stride + 1)
    }
}

fn unsupported_type(element: Element) -> crate::Error {
    error!(Invalid, "cannot be applied to {element}")
}
