//! The IR as text for people: `t3` is a tensor, `s3` a host scalar, `i3` a loop and `v3` a value in a nest.

use std::fmt::{self, Display, Formatter};

use super::{Access, Action, Block, Function, Index, Nest, Operation, Source, TensorId, Value};
use crate::body::{Body, Expr, NodeId};
use crate::join;
use crate::scalar::Op;

impl Display for TensorId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(node) => write!(f, "s{}", node.index()),
            Self::Tensor(tensor) => tensor.fmt(f),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let axes = self.axes.iter().map(|axis| match &axis.index {
            Index::Affine(index) => format!("{index} of {}", axis.extent),
            Index::Gathered(arg) => format!("argument {arg} of {}", axis.extent),
            Index::Resampled(index, s) => {
                format!("({index} * {} + {}) / {} of {}", s.denominator, s.offset, s.numerator, axis.extent)
            }
        });
        write!(f, "{}[{}]", self.tensor, join(axes, ", "))?;
        self.guards.iter().try_for_each(|[index, extent]| write!(f, " if 0 <= {index} < {extent}"))
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry => f.write_str("entry"),
            Self::Variable(_) => f.write_str("variable"),
            Self::Host(node) => Value::Scalar(*node).fmt(f),
            Self::Load(access) => access.fmt(f),
            Self::Resample(access, interpolation) => write!(f, "{interpolation:?} {access}"),
            Self::Index(index) => index.fmt(f),
            Self::Accumulator(fold) => write!(f, "running f{fold}"),
            Self::Folded(fold) => write!(f, "f{fold}"),
            Self::Search(tensor) => write!(f, "search {tensor}"),
        }
    }
}

impl Body<Source> {
    /// A node as an operand: its value if it is a constant, else `prefix` and its number.
    pub fn operand(&self, prefix: char, id: NodeId) -> String {
        self.as_const(id).map_or_else(|| format!("{prefix}{}", id.index()), |value| value.to_string())
    }

    /// The line that defines a node.
    pub fn definition(&self, prefix: char, id: NodeId) -> String {
        let node = &self[id];
        let head = match &node.expr {
            Expr::Const(value) => value.to_string(),
            Expr::Source(source) => source.to_string(),
            Expr::Apply(Op::Unary(op)) => format!("{op:?}"),
            Expr::Apply(Op::Binary(op)) => format!("{op:?}"),
            Expr::Apply(Op::Compare(op)) => format!("{op:?}"),
            Expr::Apply(op) => format!("{op:?}"),
        };
        let args = join(node.args.iter().map(|&arg| self.operand(prefix, arg)), ", ");
        let args = if args.is_empty() { args } else { format!(" ({args})") };
        format!("{prefix}{}: {} = {head}{args}", id.index(), node.ty)
    }
}

impl Display for Nest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let loops = |inner| {
            let loops = self.loops.iter().enumerate().filter(move |(_, l)| l.inner == inner);
            join(loops.map(|(number, l)| format!("i{number} < {}", l.extent)), ", ")
        };
        write!(f, "for ({})", loops(false))?;
        if !self.folds.is_empty() {
            write!(f, " over ({})", loops(true))?;
        }
        self.segments.map_or(Ok(()), |positions| write!(f, " in segments {positions}"))?;
        let value = |id| self.body.operand('v', id);
        for (id, _) in self.body.iter().filter(|(id, _)| self.body.as_const(*id).is_none()) {
            write!(f, "\n  {}", self.body.definition('v', id))?;
        }
        for (k, fold) in self.folds.iter().enumerate() {
            write!(f, "\n  f{k} = {:?} of {} from {}", fold.step, value(fold.term), value(fold.init))?;
        }
        for store in &self.stores {
            write!(f, "\n  {} = {}", store.access.place, value(store.value))?;
            store.gathered.iter().try_for_each(|&index| write!(f, ", at {}", value(index)))?;
            store.condition.map_or(Ok(()), |condition| write!(f, ", if {}", value(condition)))?;
            store.access.destination.map_or(Ok(()), |rest| write!(f, ", the rest as in {rest}"))?;
        }
        self.traps.iter().try_for_each(|trap| write!(f, "\n  trap if {}", value(trap.failed)))
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

fn lines(operations: &[Operation]) -> String {
    operations.iter().map(|operation| format!("{}: {}\n", operation.origin.kind, operation.action)).collect()
}

impl Display for Block {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&indented(&format!("{}yield {}", lines(&self.operations), join(&self.yields, ", "))))
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let scalar = |node: &NodeId| Value::Scalar(*node);
        if !matches!(self, Self::Nest(_) | Self::Check { .. } | Self::Print(_)) {
            write!(f, "{} = ", join(self.results(), ", "))?;
        }
        match self {
            Self::Empty(_) => f.write_str("empty"),
            Self::Nest(nest) => nest.fmt(f),
            Self::Primitive { kind, inputs, .. } => write!(f, "{kind:?} of {}", join(inputs, ", ")),
            Self::Extract { tensor, address, .. } => write!(f, "{tensor}[{}]", scalar(address)),
            Self::Insert { destination, address, value, .. } => {
                write!(f, "{destination} with {} at {}", scalar(value), scalar(address))
            }
            Self::Check { condition, message } => write!(f, "check {} \"{message}\"", scalar(condition)),
            Self::Print(message) => write!(f, "print \"{message}\""),
            Self::Read { file, .. } => write!(f, "read file {}", scalar(file)),
            Self::If { condition, arms, .. } => {
                write!(f, "if {}\n{}else\n{}end", scalar(condition), arms[0], arms[1])
            }
            Self::Loop(repeat) => {
                let (initial, head) = (join(&repeat.initial, ", "), indented(&lines(&repeat.head)));
                write!(
                    f,
                    "loop from {initial}\n{head}while {}\n{}end",
                    scalar(&repeat.condition),
                    repeat.body
                )
            }
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut values = self.body.yields.clone();
        super::walk(&self.body.operations, &mut |operation| {
            values.extend(operation.action.scalars().into_iter().map(Value::Scalar));
            values.extend(operation.action.transfers().into_iter().map(|(source, _)| source));
        });
        let scalars = values.into_iter().filter_map(Value::as_scalar);
        for node in
            self.scalars.needed_by(scalars).into_iter().filter(|&node| self.scalars.as_source(node).is_none())
        {
            writeln!(f, "{}", self.scalars.definition('s', node))?;
        }
        for (tensor, _) in &self.constants {
            writeln!(f, "{tensor} = constant {} x {}", self[*tensor].len, self[*tensor].ty)?;
        }
        if !self.init.is_empty() {
            write!(f, "at load\n{}", indented(&lines(&self.init)))?;
        }
        write!(f, "function ({})\n{}", join(&self.arguments, ", "), self.body)
    }
}
