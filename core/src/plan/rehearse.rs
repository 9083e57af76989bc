//! Says what a plan would do without running a kernel, for `tensel compile`.

use super::memory::{Buffer, Pool};
use super::resolve::Resolution;
use super::{Instruction, Plan};
use crate::ir::Value;
use crate::kernel::Kernel;
use crate::scalar::Scalar;

/// One pass over a call's instructions. Each loop makes its first trip and each branch takes both arms;
/// a size that depends on a tensor's contents counts as 0.
#[derive(Debug, Default)]
pub struct Rehearsal {
    /// The dispatches in the plan, apart from those at load.
    pub dispatches: usize,
    /// How many of them are copies that bufferization added.
    pub copies: usize,
    /// The memory that the pool takes for tensors other than arguments, constants and results.
    pub peak_bytes: usize,
    /// Each kernel that has work to do, those at load too, with its label.
    pub kernels: Vec<(String, Kernel)>,
    /// How many of the first of those run at load.
    pub kernels_at_load: usize,
    /// The places where the host reads a tensor, and so waits for the device.
    pub waits: usize,
    /// Whether it prints, or reads a file.
    pub uses_console: bool,
    /// The size of its constants.
    pub constant_bytes: usize,
    /// The size of its results.
    pub result_bytes: usize,
}

impl Plan {
    /// Rehearses a call whose arguments have these scalars.
    pub fn rehearse(&self, arguments: &[Scalar]) -> Rehearsal {
        let (mut scalars, mut rehearsal) = (self.registers(), Rehearsal::default());
        let registers = self.function.arguments.iter().filter_map(|argument| argument.as_scalar());
        registers.zip(arguments).for_each(|(node, &value)| scalars[node.index()] = value);
        let (mut pool, mut tensors) =
            (Pool::default(), vec![None::<Buffer<()>>; self.function.tensors.len()]);
        let bytes = |tensor, scalars: &[Scalar]| {
            self.len(tensor, scalars).unwrap_or(0) * self.function[tensor].ty.size()
        };
        let code = self
            .init
            .iter()
            .map(|instruction| (instruction, false))
            .chain(self.body.iter().map(|instruction| (instruction, true)));
        for (instruction, in_call) in code {
            match instruction {
                Instruction::Compute(node) => self.compute(*node, &mut scalars),
                Instruction::Allocate(tensor, _)
                    if in_call && !self.function.body.yields.contains(&Value::Tensor(*tensor)) =>
                {
                    let bytes = bytes(*tensor, &scalars);
                    let count = || {
                        rehearsal.peak_bytes += bytes;
                        Ok(())
                    };
                    tensors[tensor.index()] = pool.lease(bytes, count).ok();
                }
                Instruction::Release(tensor) => tensors[tensor.index()] = None,
                Instruction::Take { to, from, .. } => tensors[to.index()] = tensors[from.index()].take(),
                Instruction::Assign { pairs, released } => {
                    let held: Vec<_> =
                        released.iter().map(|tensor| (*tensor, tensors[tensor.index()].take())).collect();
                    for pair in pairs {
                        match *pair {
                            (Value::Scalar(to), Value::Scalar(from)) => {
                                scalars[to.index()] = scalars[from.index()]
                            }
                            (Value::Tensor(to), Value::Tensor(from)) => {
                                tensors[to.index()] = held
                                    .iter()
                                    .find(|(tensor, _)| *tensor == from)
                                    .and_then(|(_, buffer)| buffer.clone());
                            }
                            _ => {}
                        }
                    }
                }
                Instruction::Dispatch(dispatch) => {
                    let dispatch = &self.dispatches[*dispatch];
                    rehearsal.dispatches += usize::from(in_call);
                    rehearsal.copies += usize::from(in_call && dispatch.copy_reason.is_some());
                    if let Ok(Resolution::Launch(resolved)) = self.resolve(dispatch, &scalars, &[]) {
                        rehearsal.kernels.push((self.label(dispatch.origin), resolved.kernel));
                        rehearsal.kernels_at_load += usize::from(!in_call);
                    }
                }
                Instruction::Extract { .. } => rehearsal.waits += usize::from(in_call),
                Instruction::Print(_) | Instruction::Read { .. } => rehearsal.uses_console = true,
                _ => {}
            }
        }
        rehearsal.constant_bytes = self.function.constants.iter().map(|(_, blob)| blob.len()).sum();
        rehearsal.result_bytes =
            self.function.body.yielded_tensors().map(|tensor| bytes(tensor, &scalars)).sum();
        rehearsal
    }
}
