//! What programs written for `mlir-runner` print with: the `vector` ops, and the runner's own functions.

use super::Lowerer;
use super::array::Array;
use super::num::Num;
use super::value::{Results, Value, one};
use crate::ir::{Action, Message, Piece};
use crate::mlir::ops::Vector;
use crate::mlir::{Element, Operation};
use crate::scalar::{Cast, Comparison};
use crate::{Result, bail, ensure, join};

/// How the rows of an array are set off.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Brackets {
    /// `( ( 1, 2 ), ( 3, 4 ) )`
    Vector,
    /// `( ( 1, 2 )( 3, 4 ) )`
    Fields,
    /// `[[1,   2], \n [3,   4]]`
    Memref,
}

impl<'g> Lowerer<'g> {
    pub fn print(&mut self, text: &str) {
        self.push(Action::Print(Message::parse(text)));
    }

    fn print_number(&mut self, parts: &[Num<'g>], element: Element) {
        match parts {
            [real, imaginary] => self.print(&format!("( {real}, {imaginary} )")),
            _ if element.is_unsigned() || element == Element::Index => {
                self.push(Action::Print(Message(vec![Piece::Unsigned(parts[0].id)])))
            }
            _ => self.print(&parts[0].to_string()),
        }
    }

    pub fn print_array(&mut self, array: &Array<'g>, brackets: Brackets) -> Result<()> {
        self.print_from(array, &[], brackets)
    }

    /// Prints the part of `array` whose first indices are `at`.
    fn print_from(&mut self, array: &Array<'g>, at: &[Num<'g>], brackets: Brackets) -> Result<()> {
        let Some(&extent) = array.shape.get(at.len()) else {
            let element = self.read(array, at);
            self.print_number(&element, array.element);
            return Ok(());
        };
        let is_row = at.len() + 1 == array.rank();
        let [open, separator, close] = match brackets {
            Brackets::Fields if !is_row => ["( ", "", " )"].map(String::from),
            Brackets::Vector | Brackets::Fields => ["( ", ", ", " )"].map(String::from),
            Brackets::Memref if is_row => ["[".into(), format!(", {}", " ".repeat(array.rank())), "]".into()],
            Brackets::Memref => ["[".into(), format!(", \n{}", " ".repeat(at.len() + 1)), "]".into()],
        };
        self.print(&open);
        self.counted_loop(
            [extent.like(0), extent, extent.like(1)],
            Comparison::Less,
            &[],
            Vec::new(),
            |this, index, _| {
                this.branch(index.eq(0), &[], |this, arm| {
                    this.print(["", &separator][arm]);
                    Ok(Vec::new())
                })?;
                this.print_from(array, &[at, &[index]].concat(), brackets).map(|()| Vec::new())
            },
        )?;
        self.print(&close);
        Ok(())
    }

    fn require_host(&self) -> Result<()> {
        ensure!(self.predicate.is_none(), Unsupported, "printing in the body of another op is not supported");
        Ok(())
    }

    pub fn vector(&mut self, kind: Vector, op: &Operation) -> Results<'g> {
        self.require_host()?;
        match kind {
            Vector::Bitcast => {
                let (array, element) = (self.array(op, 0)?, self.result_element(op)?);
                ensure!(
                    array.element.bits()? == element.bits()?,
                    Unsupported,
                    "a bitcast between widths is not supported"
                );
                let ty = element.storage()?;
                one(self.generate(element, &array.shape, |at| array.at(at).cast(Cast::Bits, ty))?)
            }
            Vector::TransferRead => {
                let (array, shape) = (self.array(op, 0)?, self.result_shape(op, &[])?);
                let (start, fill) =
                    (self.indices(op.group(1))?, self.element_of(op, 1 + array.rank(), array.element)?);
                let Some(fixed) =
                    start.len().checked_sub(shape.len()).filter(|_| start.len() == array.rank())
                else {
                    bail!(Invalid, "needs one index for each axis")
                };
                one(self.generate(array.element, &shape, |at| {
                    let from = start
                        .iter()
                        .enumerate()
                        .map(|(d, &start)| d.checked_sub(fixed).map_or(start, |d| start + at[d]));
                    array.get_or(&from.collect::<Vec<_>>(), &fill)
                })?)
            }
            Vector::Print => {
                match self.values(&op.operands)?.first() {
                    Some(Value::Array(array)) => self.print_array(array, Brackets::Vector)?,
                    Some(value) => {
                        self.print_number(&value.parts()?, self.module.type_of(op.operands[0]).element()?)
                    }
                    None => {}
                }
                let ending = match op.string("punctuation") {
                    _ if op.has("stringLiteral") => &Message::quote(op.string("stringLiteral")?),
                    Ok("no_punctuation") => "",
                    Ok("comma") => ", ",
                    Ok("open") => "( ",
                    Ok("close") => " )",
                    _ => "\n",
                };
                self.print(ending);
                Ok(Vec::new())
            }
        }
    }

    /// A call to a function that has no body.
    pub fn runner_function(&mut self, name: &str, op: &Operation) -> Results<'g> {
        self.require_host()?;
        match name {
            "getTensorFilename" => return one(self.index(op, 0)?),
            "printNewline" => self.print("\n"),
            "printComma" => self.print(", "),
            "printOpen" => self.print("( "),
            "printClose" => self.print(" )"),
            "printI64" | "printF16" | "printBF16" | "printF32" | "printF64" => {
                self.print(&self.operand(op, 0)?.parts()?[0].to_string())
            }
            _ if name.starts_with("printMemref") => {
                let array = self.array(op, 0)?;
                let is_unranked = self.module.type_of(op.operands[0]).shaped()?.shape.is_none();
                let (sizes, strides) =
                    (join(&array.shape, ", "), join(super::array::row_major(self.graph, &array.shape), ", "));
                let (kind, rank) = (if is_unranked { "Unranked Memref" } else { "Memref" }, array.rank());
                self.print(&format!("{kind} base@ = 0x0 rank = {rank} offset = 0 sizes = [{sizes}] strides = [{strides}] data = \n"));
                self.print_array(
                    &if rank == 0 { array.reshaped(vec![array.len()]) } else { array },
                    Brackets::Memref,
                )?;
                self.print("\n");
            }
            _ => bail!(Unsupported, "@{name} has no body, and calls to other libraries are not supported"),
        }
        Ok(Vec::new())
    }
}
