//! The plan as text for people, in the IR's notation.

use std::fmt::{self, Display, Formatter};

use super::{Instruction, Job, Plan};
use crate::body::NodeId;
use crate::ir::Value;
use crate::join;

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let function = &self.function;
        for (tensor, _) in &function.constants {
            writeln!(f, "{tensor} = constant {} x {}", function[*tensor].len, function[*tensor].ty)?;
        }
        for (title, code) in [
            ("at load".into(), &self.init),
            (format!("call ({})", join(&function.arguments, ", ")), &self.body),
        ] {
            writeln!(f, "{title}")?;
            for (place, instruction) in code.iter().enumerate() {
                writeln!(f, "{place:5}  {}", self.describe(instruction).replace('\n', "\n       "))?;
            }
        }
        writeln!(f, "return {}", join(&function.body.yields, ", "))
    }
}

impl Plan {
    fn describe(&self, instruction: &Instruction) -> String {
        let scalar = |node: &NodeId| self.function.scalars.operand('s', *node);
        let value = |value: Value| value.as_scalar().map_or(value.to_string(), |node| scalar(&node));
        match instruction {
            Instruction::Compute(node) => self.function.scalars.definition('s', *node),
            Instruction::Allocate(tensor, _) => {
                format!("{tensor} = allocate {} x {}", self.function[*tensor].len, self.function[*tensor].ty)
            }
            Instruction::Release(tensor) => format!("release {tensor}"),
            Instruction::Take { to, from, .. } => format!("{to} = {from}, in place"),
            Instruction::Assign { pairs, .. } => {
                join(pairs.iter().map(|&(target, source)| format!("{target} = {}", value(source))), ", ")
            }
            Instruction::Dispatch(dispatch) => {
                let dispatch = &self.dispatches[*dispatch];
                let (label, operands) = (self.label(dispatch.origin), &dispatch.operands);
                match (&dispatch.copy_reason, &dispatch.job) {
                    (Some(reason), _) => {
                        format!("copy {} to {} for {label}, because {reason}", operands[0], operands[1])
                    }
                    (_, Job::Nest(nest)) => format!("{label}: {nest}"),
                    (_, Job::Primitive { kind, inputs, .. }) => format!(
                        "{label}: {} = {kind:?} of {}",
                        join(&operands[*inputs..], ", "),
                        join(&operands[..*inputs], ", ")
                    ),
                }
            }
            Instruction::Extract { variable, tensor, address, .. } => {
                format!("{} = {tensor}[{}]", scalar(variable), scalar(address))
            }
            Instruction::Insert { tensor, address, value, .. } => {
                format!("{tensor}[{}] = {}", scalar(address), scalar(value))
            }
            Instruction::Check { condition, message, .. } => {
                format!("check {}: {message}", scalar(condition))
            }
            Instruction::Print(message) => format!("print \"{message}\""),
            Instruction::Read { file, results, .. } => {
                format!("{} = read file {}", join(results, ", "), scalar(file))
            }
            Instruction::Jump { target, unless: None } => format!("go to {target}"),
            Instruction::Jump { target, unless: Some(condition) } => {
                format!("go to {target} unless {}", scalar(condition))
            }
        }
    }
}
