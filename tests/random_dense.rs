//! Random programs of views, updates, reductions and control flow. The oracle is the naive evaluator on
//! unfused nests that always copy; every shortcut and every runtime must give the same bytes.

mod common;

use std::fmt::Write;

use fastrand::Rng;
use tensel::{HostValue, Options, Program, Result};
use tensel_core::join;

const PROGRAMS: u64 = 400;
/// Compiling shaders is slow, so a GPU gets only the first ones.
const GPU_PROGRAMS: u64 = 25;

#[derive(Clone)]
struct Value {
    name: String,
    shape: Vec<usize>,
}

struct Generator {
    random: Rng,
    element: &'static str,
    text: String,
    names: usize,
    values: Vec<Value>,
}

impl Generator {
    fn ty(&self, shape: &[usize]) -> String {
        format!("tensor<{}{}>", join(shape.iter().map(|extent| format!("{extent}x")), ""), self.element)
    }

    fn typed(&self, value: &Value) -> String {
        format!("{} : {}", value.name, self.ty(&value.shape))
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("%{}", self.names)
    }

    fn emit(&mut self, op: &str) -> String {
        let name = self.name();
        writeln!(self.text, "  {name} = {op}").ok();
        name
    }

    fn define(&mut self, shape: &[usize], op: &str) -> Value {
        let value = Value { name: self.emit(op), shape: shape.into() };
        self.values.push(value.clone());
        value
    }

    /// Recent values are the likeliest, which makes chains to fuse.
    fn any(&mut self) -> Value {
        let back = self.random.usize(..self.values.len()).min(self.random.usize(..6));
        self.values[self.values.len() - 1 - back].clone()
    }

    fn shaped(&mut self, shape: &[usize]) -> Value {
        let fitting: Vec<Value> = self.values.iter().filter(|value| value.shape == shape).cloned().collect();
        self.random.choice(fitting).unwrap_or_else(|| {
            let digits = join(
                (0..shape.iter().product::<usize>() * self.element[1..].parse().unwrap_or(8) / 4)
                    .map(|_| self.random.digit(16)),
                "",
            );
            self.define(shape, &format!("arith.constant dense<\"0x{digits}\"> : {}", self.ty(shape)))
        })
    }

    fn step(&mut self, depth: usize) {
        let a = self.any();
        let (rank, ty, axis) = (a.shape.len(), self.ty(&a.shape), self.random.usize(..a.shape.len()));
        match self.random.usize(..if depth < 2 { 13 } else { 11 }) {
            0 | 1 => {
                let (b, op) = (
                    self.shaped(&a.shape),
                    ["addi", "muli", "subi", "xori", "maxsi"][self.random.usize(..5)],
                );
                self.define(&a.shape, &format!("arith.{op} {}, {} : {ty}", a.name, b.name));
            }
            2 => {
                let mut order: Vec<usize> = (0..rank).collect();
                self.random.shuffle(&mut order);
                let out = self.shaped(&order.iter().map(|&d| a.shape[d]).collect::<Vec<_>>());
                self.define(
                    &out.shape,
                    &format!(
                        "linalg.transpose ins({}) outs({}) permutation = {order:?}",
                        self.typed(&a),
                        self.typed(&out)
                    ),
                );
            }
            3 | 4 => self.slice(&a),
            5 => self.reshape(&a),
            6 if rank > 1 => {
                let (out, op) = (
                    self.shaped(&[&a.shape[..axis], &a.shape[axis + 1..]].concat()),
                    ["addi", "maxsi", "subi"][self.random.usize(..3)],
                );
                let reduced = self.define(
                    &out.shape,
                    &format!(
                        "linalg.reduce {{ arith.{op} }} ins({}) outs({}) dimensions = [{axis}]",
                        self.typed(&a),
                        self.typed(&out)
                    ),
                );
                self.define(
                    &a.shape,
                    &format!(
                        "linalg.broadcast ins({}) outs({}) dimensions = [{axis}]",
                        self.typed(&reduced),
                        self.typed(&a)
                    ),
                );
            }
            7 if rank == 2 => {
                let columns = self.random.usize(1..7);
                let (b, c) = (self.shaped(&[a.shape[1], columns]), self.shaped(&[a.shape[0], columns]));
                self.define(
                    &c.shape,
                    &format!(
                        "linalg.matmul ins({}, {} : {ty}, {}) outs({}) -> {}",
                        a.name,
                        b.name,
                        self.ty(&b.shape),
                        self.typed(&c),
                        self.ty(&c.shape)
                    ),
                );
            }
            8 => {
                let (low, high): (Vec<usize>, Vec<usize>) =
                    (0..rank).map(|_| (self.random.usize(..2), self.random.usize(..2))).unzip();
                let shape: Vec<usize> = (0..rank).map(|d| low[d] + a.shape[d] + high[d]).collect();
                let (fill, element) = (self.random.usize(..2), self.element);
                let (fill, at) = (
                    self.emit(&format!("arith.constant {fill} : {element}")),
                    join((0..rank).map(|d| format!("%at{d}: index")), ", "),
                );
                self.define(&shape, &format!("tensor.pad {} low{low:?} high{high:?} {{ ^bb0({at}): tensor.yield {fill} : {element} }} : {ty} to {}", a.name, self.ty(&shape)));
            }
            9 if rank < 4 => self.pack(&a, axis),
            10 => {
                let (b, mut shape) = (self.shaped(&a.shape), a.shape.clone());
                shape[axis] *= 2;
                self.define(
                    &shape,
                    &format!(
                        "tensor.concat dim({axis}) {}, {} : ({ty}, {ty}) -> {}",
                        a.name,
                        b.name,
                        self.ty(&shape)
                    ),
                );
            }
            11 | 12 => self.control_flow(&a, depth),
            _ => {
                let at = join(a.shape.iter().map(|&extent| ["%c0", "%c1"][usize::from(extent > 1)]), ", ");
                let element = self.emit(&format!("tensor.extract {}[{at}] : {ty}", a.name));
                let (b, corner) = (self.shaped(&a.shape), join(vec!["%c0"; rank], ", "));
                self.define(&a.shape, &format!("tensor.insert {element} into {}[{corner}] : {ty}", b.name));
            }
        }
        self.values.retain(|value| value.shape.iter().product::<usize>() <= 600);
    }

    fn slice(&mut self, a: &Value) {
        let sizes: Vec<usize> = a.shape.iter().map(|&extent| self.random.usize(1..=extent)).collect();
        let mut place = || {
            let steps: Vec<usize> = a
                .shape
                .iter()
                .zip(&sizes)
                .map(|(extent, size)| self.random.usize(1..=extent / size))
                .collect();
            let offsets: Vec<usize> = (0..sizes.len())
                .map(|d| self.random.usize(..a.shape[d] - (sizes[d] - 1) * steps[d]))
                .collect();
            format!("{offsets:?} {sizes:?} {steps:?}")
        };
        let (from, elsewhere, whole, part) = (place(), place(), self.ty(&a.shape), self.ty(&sizes));
        self.define(&sizes, &format!("tensor.extract_slice {}{from} : {whole} to {part}", a.name));
        if self.random.bool() {
            self.step(2);
            let (source, target, to) = (
                self.shaped(&sizes),
                self.shaped(&a.shape),
                if self.random.bool() { from } else { elsewhere },
            );
            self.define(
                &a.shape,
                &format!(
                    "tensor.insert_slice {} into {}{to} : {part} into {whole}",
                    source.name, target.name
                ),
            );
        }
    }

    fn reshape(&mut self, a: &Value) {
        let (mut left, mut shape) = (a.shape.iter().product::<usize>(), Vec::new());
        for _ in 0..self.random.usize(..3) {
            shape.push(
                self.random
                    .choice((1..=left).filter(|factor| left % factor == 0).collect::<Vec<_>>())
                    .unwrap_or(1),
            );
            left /= shape[shape.len() - 1];
        }
        shape.push(left);
        let list = format!("tensor<{}xindex>", shape.len());
        let extents = self.emit(&format!("arith.constant dense<{shape:?}> : {list}"));
        self.define(
            &shape,
            &format!(
                "tensor.reshape {}({extents}) : ({}, {list}) -> {}",
                a.name,
                self.ty(&a.shape),
                self.ty(&shape)
            ),
        );
    }

    fn pack(&mut self, a: &Value, axis: usize) {
        let (tile, mut shape, element) = (self.random.usize(1..5), a.shape.clone(), self.element);
        shape[axis] = shape[axis].div_ceil(tile);
        shape.push(tile);
        let (plain, tiled, tiles) =
            (self.ty(&a.shape), self.ty(&shape), format!("inner_dims_pos = [{axis}] inner_tiles = [{tile}]"));
        let (fill, empty) = (
            self.emit(&format!("arith.constant 3 : {element}")),
            self.emit(&format!("tensor.empty() : {tiled}")),
        );
        self.define(
            &shape,
            &format!(
                "linalg.pack {} padding_value({fill} : {element}) {tiles} into {empty} : {plain} -> {tiled}",
                a.name
            ),
        );
        self.step(2);
        let packed = self.shaped(&shape);
        self.define(
            &a.shape,
            &format!("linalg.unpack {} {tiles} into {} : {tiled} -> {plain}", packed.name, a.name),
        );
    }

    /// A loop or a branch that gives two values of `a`'s shape.
    fn control_flow(&mut self, a: &Value, depth: usize) {
        let (b, ty) = (self.shaped(&a.shape), self.ty(&a.shape));
        let [first, second, counter, x, y] = std::array::from_fn(|_| self.name());
        let arms = match self.random.bool() {
            true => vec![
                format!("scf.if {} -> ({ty}, {ty})", ["%yes", "%no"][self.random.usize(..2)]),
                "else".into(),
            ],
            false => vec![format!(
                "scf.for {counter} = %c0 to %trips step %c1 iter_args({x} = {}, {y} = {}) -> ({ty}, {ty})",
                a.name, b.name
            )],
        };
        write!(self.text, "  {first}, {second} =").ok();
        for arm in &arms {
            let outside = self.values.clone();
            writeln!(self.text, " {arm} {{").ok();
            self.values.extend(
                [&x, &y]
                    .into_iter()
                    .filter(|_| arms.len() == 1)
                    .map(|name| Value { name: name.clone(), ..a.clone() }),
            );
            (0..self.random.usize(..4)).for_each(|_| self.step(depth + 1));
            let yields = [self.shaped(&a.shape).name, self.shaped(&a.shape).name].join(", ");
            writeln!(self.text, "  scf.yield {yields} : {ty}, {ty} }}").ok();
            self.values = outside;
        }
        self.values.extend([first, second].map(|name| Value { name, ..a.clone() }));
    }
}

fn random_program(seed: u64) -> Result<(String, Vec<HostValue>)> {
    let mut random = Rng::with_seed(seed);
    let element = ["i8", "i16", "i32", "i32", "i64"][random.usize(..5)];
    let mut shape = || (0..random.usize(1..4)).map(|_| random.usize(1..7)).collect();
    let values =
        vec![Value { name: "%a".into(), shape: shape() }, Value { name: "%b".into(), shape: shape() }];
    let mut generator = Generator { random, element, text: String::new(), names: 0, values: values.clone() };
    (0..generator.random.usize(3..20)).for_each(|_| generator.step(0));
    let results = [generator.any(), generator.any(), generator.any()];
    let (names, types) = (
        join(results.iter().map(|value| &value.name), ", "),
        join(results.iter().map(|value| generator.ty(&value.shape)), ", "),
    );
    let text = format!(
        "func.func @main({}, %yes: i1, %no: i1, %trips: index) -> ({types}) {{\n  %c0 = arith.constant 0 : index\n  %c1 = arith.constant 1 : index\n{}  return {names} : {types}\n}}",
        join(values.iter().map(|value| generator.typed(value)), ", "),
        generator.text
    );
    let tensors = values.iter().map(|value| format!("{}x{element}=random", join(&value.shape, "x")));
    let inputs = tensors.chain(["i1=1".into(), "i1=0".into(), format!("index={}", seed % 4)]).zip(seed..);
    Ok((
        text,
        inputs
            .map(|(text, seed)| tensel::files::literal(&text, seed).map(HostValue::from))
            .collect::<Result<_>>()?,
    ))
}

#[test]
fn shortcuts_and_runtimes_agree_with_the_oracle() -> Result<()> {
    let reference = &common::runtimes()[0];
    for seed in 0..PROGRAMS {
        let (text, inputs) = random_program(seed)?;
        let program = Program::parse("random.mlir", &*text)?;
        let with = |optimize, in_place| {
            program.clone().with_options(Options { optimize, in_place, ..Options::default() })
        };
        let expected = reference.load(&with(false, false), None)?.call(&inputs)?;
        for variant in
            [with(true, false), with(false, true), Program::parse("printed.mlir", program.to_string())?]
        {
            assert_eq!(reference.load(&variant, None)?.call(&inputs)?, expected, "seed {seed}:\n{text}");
        }
        for runtime in common::runtimes().iter().filter(|runtime| seed < GPU_PROGRAMS || !runtime.is_gpu()) {
            let function = runtime.load(&program, None)?;
            // The first call must leave its arguments alone, and the second may overwrite them.
            let arguments = function.upload(&inputs)?;
            for results in [function.run(arguments.clone())?, function.run(arguments)?] {
                let found = results.iter().map(|result| result.download()).collect::<Result<Vec<_>>>()?;
                assert_eq!(found, expected, "seed {seed} on {runtime}:\n{text}");
            }
        }
    }
    Ok(())
}
