//! Control flow: `func`, `scf`, `cf.assert`, and the loops and branches that other dialects build on.

use super::Lowerer;
use super::build::require;
use super::num::Num;
use super::value::{Results, Value};
use crate::ir::{self, Action, Block, Message, WhileLoop};
use crate::mlir::ops::{Func, Scf, Tensor};
use crate::mlir::{OpKind, Operation, Region, Type, ValueId};
use crate::scalar::{Comparison, ScalarType};
use crate::{Result, bail, ensure};

/// The most trips of a loop in a structured op's body, which is unrolled.
const MAX_UNROLLED: i64 = 1024;

impl<'g> Lowerer<'g> {
    pub fn func(&mut self, kind: Func, op: &'g Operation) -> Results<'g> {
        ensure!(kind == Func::Call, Unsupported, "a function inside a function is not supported");
        let callee = self.module.symbol(op.string("callee")?)?;
        let (passed, returned) = (self.types(&op.operands), self.types(&op.results));
        let name = callee.symbol_name();
        ensure!(*callee.signature()? == [passed, returned], Invalid, "the types are not those of @{name}");
        let arguments = self.values(&op.operands)?;
        if callee.has_body() { self.inline(callee, arguments) } else { self.runner_function(name, op) }
    }

    pub fn inline(&mut self, function: &'g Operation, arguments: Vec<Value<'g>>) -> Results<'g> {
        let (body, [argument_types, result_types]) = (function.region(0)?, function.signature()?);
        ensure!(
            self.types(&body.arguments) == *argument_types,
            Invalid,
            "the function's arguments do not have its signature's types"
        );
        let Some(end) = body.operations.last().filter(|end| end.kind == OpKind::Func(Func::Return)) else {
            return Err(crate::error!(Invalid, "@{} does not end with a return", function.symbol_name())
                .at(function.span));
        };
        let returned = self.types(&end.operands);
        if returned != *result_types {
            let (returned, declared) = (crate::join(returned, ", "), crate::join(result_types, ", "));
            return Err(crate::error!(
                Invalid,
                "this returns ({returned}), but the function declares ({declared})"
            )
            .at(end.span));
        }
        let caller = (std::mem::take(&mut self.values), std::mem::take(&mut self.doubts));
        let results = self.region(body, arguments);
        (self.values, self.doubts) = caller;
        results
    }

    pub fn types(&self, values: &[ValueId]) -> Vec<Type> {
        values.iter().map(|&value| self.module.type_of(value).clone()).collect()
    }

    pub fn assertion(&mut self, op: &Operation) -> Results<'g> {
        let message = op.string("msg")?;
        self.assert(self.operand(op, 0)?.real(ScalarType::I1)?, || Message::quote(message));
        Ok(Vec::new())
    }

    /// The values that a terminator hands on.
    pub fn terminator(&mut self, op: &'g Operation) -> Results<'g> {
        if op.kind != OpKind::Scf(Scf::InParallel) {
            return self.values(&op.operands);
        }
        // Each trip's slices go straight into the shared tensors, which `forall` then looks up.
        for insert in &op.region(0)?.operations {
            ensure!(
                insert.kind == OpKind::Tensor(Tensor::ParallelInsertSlice),
                Unsupported,
                "{} is not supported here",
                insert.kind
            );
            let updated = self.tensor(Tensor::InsertSlice, insert).map_err(|error| error.at(insert.span))?;
            self.values.extend(insert.operands.get(1).copied().zip(updated.into_iter().next()));
        }
        Ok(Vec::new())
    }

    pub fn scf(&mut self, kind: Scf, op: &'g Operation) -> Results<'g> {
        let types = self.types(&op.results);
        match kind {
            Scf::ExecuteRegion => self.region(op.region(0)?, Vec::new()),
            Scf::If => {
                let (condition, arms) =
                    (self.operand(op, 0)?.real(ScalarType::I1)?, [op.region(0)?, op.region(1)?]);
                self.branch(condition, &types, |this, arm| this.region(arms[arm], Vec::new()))
            }
            Scf::While => self.while_loop(
                &self.types(&op.operands),
                self.values(&op.operands)?,
                |this, carried| {
                    let mut values = this.region(op.region(0)?, carried)?;
                    ensure!(!values.is_empty(), Invalid, "its first region must end with scf.condition");
                    Ok((values.remove(0).real(ScalarType::I1)?, values))
                },
                |this, values| this.region(op.region(1)?, values),
            ),
            Scf::For => {
                let lower = self.operand(op, 0)?.parts()?[0];
                ensure!(!lower.ty().is_float(), Invalid, "its bounds must be integers");
                let bounds =
                    [lower, self.operand(op, 1)?.real(lower.ty())?, self.operand(op, 2)?.real(lower.ty())?];
                let less = if op.flag("unsignedCmp") { Comparison::LessUnsigned } else { Comparison::Less };
                self.counted_loop(
                    bounds,
                    less,
                    &types,
                    self.values(&op.operands[3..])?,
                    |this, counter, carried| {
                        this.region(op.region(0)?, [counter.into()].into_iter().chain(carried).collect())
                    },
                )
            }
            Scf::Forall => {
                let bound = |name, group| self.mixed(op, name, op.group(group));
                let (lower, upper, step) =
                    (bound("staticLowerBound", 0)?, bound("staticUpperBound", 1)?, bound("staticStep", 2)?);
                let bounds: Vec<_> =
                    lower.into_iter().zip(upper).zip(step).map(|((a, b), c)| [a, b, c]).collect();
                self.forall(op.region(0)?, &bounds, &[], &types, self.values(op.group(3))?)
            }
            Scf::Condition | Scf::InParallel | Scf::Yield => {
                unreachable!("terminators are not lowered as ops")
            }
        }
    }

    /// Runs the trips in order, one loop inside another.
    fn forall(
        &mut self,
        body: &'g Region,
        bounds: &[[Num<'g>; 3]],
        counters: &[Value<'g>],
        types: &[Type],
        shared: Vec<Value<'g>>,
    ) -> Results<'g> {
        let Some(&first) = bounds.first() else {
            self.region(body, [counters, &shared].concat())?;
            return self.values(&body.arguments[counters.len()..]);
        };
        self.counted_loop(first, Comparison::Less, types, shared, |this, counter, shared| {
            this.forall(body, &bounds[1..], &[counters, &[counter.into()]].concat(), types, shared)
        })
    }

    /// Runs `build`, and gives the operations that it adds as a block of their own.
    fn block<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Vec<ir::Operation>, T)> {
        let outer = std::mem::take(&mut self.operations);
        let result = self.graph.scoped(|| build(self));
        Ok((std::mem::replace(&mut self.operations, outer), result?))
    }

    fn flatten_all(&mut self, values: &[Value<'g>], types: &[Type]) -> Result<Vec<ir::Value>> {
        ensure!(
            values.len() == types.len(),
            Invalid,
            "its region must yield {} values, not {}",
            types.len(),
            values.len()
        );
        let parts = values.iter().zip(types).map(|(value, ty)| self.flatten(value, ty, true));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    /// New values like `values`, for control flow to set, and the parts to set.
    fn fresh_all(
        &mut self,
        values: &[Value<'g>],
        types: &[Type],
    ) -> Result<(Vec<Value<'g>>, Vec<ir::Value>)> {
        let fresh: Vec<Value> =
            types.iter().zip(values).map(|(ty, like)| self.fresh(ty, Some(like))).collect::<Result<_>>()?;
        let parts = self.flatten_all(&fresh, types)?;
        Ok((fresh, parts))
    }

    /// The values of `arm(0)` if `condition` holds, else those of `arm(1)`.
    pub fn branch(
        &mut self,
        condition: Num<'g>,
        types: &[Type],
        mut arm: impl FnMut(&mut Self, usize) -> Results<'g>,
    ) -> Results<'g> {
        if let Some(known) = condition.as_const() {
            return arm(self, usize::from(!known.is_true()));
        }
        if let Some(reached) = self.predicate {
            return self.select_between(reached, condition, types, arm);
        }
        let mut lower_arm = |this: &mut Self, which| {
            let (operations, (yields, values)) = this.block(|this| {
                let values = arm(this, which)?;
                Ok((this.flatten_all(&values, types)?, values))
            })?;
            Ok::<_, crate::Error>((Block { operations, yields }, values))
        };
        let ((first, values), (second, _)) = (lower_arm(self, 0)?, lower_arm(self, 1)?);
        ensure!(
            first.yields.len() == second.yields.len(),
            Unsupported,
            "shapes of different lengths in its two arms are not supported"
        );
        let (values, results) = self.fresh_all(&values, types)?;
        self.push(Action::If { condition: condition.id, arms: Box::new([first, second]), results });
        Ok(values)
    }

    /// A branch in a nest's body: both arms are computed, but only the one taken can trap.
    fn select_between(
        &mut self,
        reached: Num<'g>,
        condition: Num<'g>,
        types: &[Type],
        mut arm: impl FnMut(&mut Self, usize) -> Results<'g>,
    ) -> Results<'g> {
        let mut arms = Vec::new();
        for (which, taken) in [condition, !condition].into_iter().enumerate() {
            self.predicate = Some(reached & taken);
            let values = arm(self, which)?;
            self.flatten_all(&values, types)?;
            arms.push(values);
        }
        self.predicate = Some(reached);
        let select = |(yes, no): (&Value<'g>, &Value<'g>)| {
            Ok(Value::Number(
                yes.parts()?
                    .into_iter()
                    .zip(no.parts()?)
                    .map(|(yes, no)| condition.select(yes, no))
                    .collect(),
            ))
        };
        arms[0].iter().zip(&arms[1]).map(select).collect()
    }

    /// While `head` gives a true condition, its values go through `body` and back to `head`. Gives the
    /// values of the last `head`.
    pub fn while_loop(
        &mut self,
        types: &[Type],
        initial: Vec<Value<'g>>,
        head: impl FnOnce(&mut Self, Vec<Value<'g>>) -> Result<(Num<'g>, Vec<Value<'g>>)>,
        body: impl FnOnce(&mut Self, Vec<Value<'g>>) -> Results<'g>,
    ) -> Results<'g> {
        ensure!(
            self.predicate.is_none(),
            Unsupported,
            "in the body of another op, only a loop with constant bounds is supported"
        );
        let first = self.flatten_all(&initial, types)?;
        let (values, carried) = self.fresh_all(&initial, types)?;
        let (head, (condition, values)) = self.block(|this| head(this, values))?;
        let (operations, yields) =
            self.block(|this| body(this, values.clone()).and_then(|next| this.flatten_all(&next, types)))?;
        ensure!(
            yields.len() == carried.len(),
            Unsupported,
            "a shape whose length changes in a loop is not supported"
        );
        let body = Block { operations, yields };
        self.push(Action::Loop(Box::new(WhileLoop {
            carried,
            initial: first,
            head,
            condition: condition.id,
            body,
        })));
        Ok(values)
    }

    /// Passes `carried` through `body` for each counter from `lower`, by `step`, while it is `less` than
    /// `upper`.
    pub fn counted_loop(
        &mut self,
        [lower, upper, step]: [Num<'g>; 3],
        less: Comparison,
        types: &[Type],
        mut carried: Vec<Value<'g>>,
        mut body: impl FnMut(&mut Self, Num<'g>, Vec<Value<'g>>) -> Results<'g>,
    ) -> Results<'g> {
        require!(self, step.like(0).compare(less, step), "its step is {step}, but must be positive");
        // The counter stops at the bound, so that it cannot wrap around and start again.
        let advance = |counter: Num<'g>| {
            step.compare(Comparison::LessUnsigned, upper - counter).select(counter + step, upper)
        };
        if self.predicate.is_some() {
            let mut counter = lower;
            for _ in 0..=MAX_UNROLLED {
                match counter.compare(less, upper).as_const() {
                    Some(continues) if continues.is_true() => carried = body(self, counter, carried)?,
                    Some(_) => return Ok(carried),
                    None => break,
                }
                counter = advance(counter);
            }
            bail!(
                Unsupported,
                "in the body of another op, only a loop of at most {MAX_UNROLLED} trips with constant bounds is supported"
            );
        }
        let types: Vec<Type> =
            [Type::Scalar(lower.ty().into())].into_iter().chain(types.iter().cloned()).collect();
        carried.insert(0, lower.into());
        let head = |_: &mut Self, values: Vec<Value<'g>>| {
            Ok((values[0].real(lower.ty())?.compare(less, upper), values))
        };
        let mut values = self.while_loop(&types, carried, head, |this, mut values| {
            let counter = values.remove(0).real(lower.ty())?;
            let next = if step.known() == Some(1) { counter + step } else { advance(counter) };
            Ok([next.into()].into_iter().chain(body(this, counter, values)?).collect())
        })?;
        Ok(values.split_off(1))
    }
}
