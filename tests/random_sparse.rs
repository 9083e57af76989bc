//! Random tensor expressions over random level formats, against the same expressions over dense tensors.

mod common;

use fastrand::Rng;
use tensel::{HostValue, Program, Result, Tensor};
use tensel_core::join;

const EXPRESSIONS: u64 = 600;
/// Compiling shaders is slow, so a GPU gets only the first ones.
const GPU_EXPRESSIONS: u64 = 12;

/// Each loop's name and extent.
const LOOPS: [(char, usize); 3] = [('i', 4), ('j', 6), ('k', 2)];

struct Operand {
    loops: Vec<(char, usize)>,
    encoding: String,
}

impl Operand {
    fn random(random: &mut Rng, ranks: std::ops::RangeInclusive<usize>) -> Self {
        let mut loops = LOOPS.to_vec();
        random.shuffle(&mut loops);
        loops.truncate(random.usize(ranks));
        let mut levels: Vec<String> = loops.iter().map(|(name, _)| name.to_string()).collect();
        random.shuffle(&mut levels);
        let dimensions = join(loops.iter().map(|(name, _)| name), ", ");
        let mut formats: Vec<&str> = levels
            .iter()
            .map(|_| ["dense", "compressed", "compressed", "loose_compressed"][random.usize(..4)])
            .collect();
        match random.usize(..6) {
            _ if loops.is_empty() => return Self { loops, encoding: String::new() },
            0 => return Self { loops, encoding: String::new() },
            1 if loops.len() > 1 => {
                formats =
                    [&["compressed(nonunique)"], &["singleton(nonunique)", "singleton"][3 - loops.len()..]]
                        .concat()
            }
            2 => {
                levels.push(format!("{} mod 2", levels[0]));
                levels[0] += " floordiv 2";
                formats.push("dense");
            }
            _ => {}
        }
        let levels =
            join(levels.iter().zip(formats).map(|(level, format)| format!("{level} : {format}")), ", ");
        Self {
            loops,
            encoding: format!(", #sparse_tensor.encoding<{{ map = ({dimensions}) -> ({levels}) }}>"),
        }
    }

    fn ty(&self, is_sparse: bool) -> String {
        format!(
            "tensor<{}i32{}>",
            join(self.loops.iter().map(|(_, extent)| format!("{extent}x")), ""),
            if is_sparse { &self.encoding } else { "" }
        )
    }

    fn values(&self, random: &mut Rng, density: f32) -> Result<HostValue> {
        let shape: Vec<usize> = self.loops.iter().map(|&(_, extent)| extent).collect();
        let elements: Vec<i32> = (0..shape.iter().product())
            .map(|_: usize| if random.f32() < density { random.i32(-4..5) } else { 0 })
            .collect();
        Tensor::new(shape, &elements).map(HostValue::from)
    }
}

/// `out (op) ((a (op) b) (op) c)`, or only the latter where nothing is reduced.
fn program(operands: &[Operand; 4], ops: [&str; 3], is_sparse: bool) -> String {
    let loops: Vec<char> = LOOPS
        .iter()
        .filter(|each| operands.iter().any(|operand| operand.loops.contains(each)))
        .map(|&(name, _)| name)
        .collect();
    let map = |operand: &Operand| {
        format!(
            "affine_map<({}) -> ({})>",
            join(&loops, ", "),
            join(operand.loops.iter().map(|(name, _)| name), ", ")
        )
    };
    let kind = |name: &char| {
        if operands[3].loops.iter().any(|(own, _)| own == name) { "\"parallel\"" } else { "\"reduction\"" }
    };
    let [a, b, c, out] = operands.each_ref().map(|operand| operand.ty(is_sparse));
    let result = if loops.len() > operands[3].loops.len() || ops[2] == "addi" { "%next" } else { "%term" };
    format!(
        "func.func @main(%a: {a}, %b: {b}, %c: {c}, %out: {out}) -> {out} {{
           %r = linalg.generic {{indexing_maps = [{}], iterator_types = [{}]}} ins(%a, %b, %c : {a}, {b}, {c}) outs(%out : {out}) {{
           ^bb0(%x: i32, %y: i32, %z: i32, %running: i32):
             %pair = arith.{} %x, %y : i32
             %term = arith.{} %pair, %z : i32
             %next = arith.{} %running, %term : i32
             linalg.yield {result} : i32
           }} -> {out}
           return %r : {out}
         }}",
        join(operands.iter().map(map), ", "),
        join(loops.iter().map(kind), ", "),
        ops[0],
        ops[1],
        ops[2]
    )
}

#[test]
fn every_format_gives_the_dense_meaning() -> Result<()> {
    for seed in 0..EXPRESSIONS {
        let random = &mut Rng::with_seed(seed);
        let operands = [1..=3, 1..=3, 1..=2, 0..=3].map(|ranks| Operand::random(random, ranks));
        let ops = [
            &["muli", "muli", "addi", "subi", "minsi"][..],
            &["muli", "muli", "addi", "andi"],
            &["addi", "addi", "addi", "maxsi"],
        ];
        let ops = ops.map(|choices| choices[random.usize(..choices.len())]);
        let density = random.f32().powi(2);
        let inputs =
            operands.iter().map(|operand| operand.values(random, density)).collect::<Result<Vec<_>>>()?;
        let [dense, sparse] = [false, true].map(|is_sparse| program(&operands, ops, is_sparse));
        let expected =
            common::runtimes()[0].load(&Program::parse("dense.mlir", dense)?, None)?.call(&inputs)?;
        for runtime in common::runtimes().iter().filter(|runtime| seed < GPU_EXPRESSIONS || !runtime.is_gpu())
        {
            let found = runtime.load(&Program::parse("sparse.mlir", &*sparse)?, None)?.call(&inputs)?;
            assert_eq!(found[0].to_dense()?, expected[0].to_dense()?, "seed {seed} on {runtime}:\n{sparse}");
        }
    }
    Ok(())
}

#[test]
fn sums_and_products_of_matrices_in_every_order() -> Result<()> {
    let random = &mut Rng::with_seed(0);
    // The last shape has so many columns that a product does without a workspace.
    for (case, [m, k, n]) in [[7, 5, 9], [0, 3, 2], [3, 0, 2], [70, 90, 130], [300, 2, 2], [2, 2, 40_000]]
        .into_iter()
        .cycle()
        .take(48)
        .enumerate()
    {
        let ty = |[rows, columns]: [usize; 2], bit: usize, is_sparse: bool| {
            let levels = ["i : dense, j : compressed", "j : dense, i : compressed"][(case / 6) >> bit & 1];
            format!(
                "tensor<{rows}x{columns}xi32{}>",
                if is_sparse {
                    format!(", #sparse_tensor.encoding<{{ map = (i, j) -> ({levels}) }}>")
                } else {
                    String::new()
                }
            )
        };
        let program = |is_sparse| {
            let (a, b, c, x, y) = (
                ty([m, k], 0, is_sparse),
                ty([k, n], 1, is_sparse),
                ty([m, n], 2, is_sparse),
                format!("tensor<{m}xi32>"),
                format!("tensor<{n}xi32>"),
            );
            Program::parse(
                "matrices.mlir",
                format!(
                    "func.func @main(%a: {a}, %b: {b}, %c: {c}, %x: {x}, %y: {y}) -> ({c}, {y}) {{
                   %none = {} : {c}
                   %product = linalg.matmul ins(%a, %b : {a}, {b}) outs(%none : {c}) -> {c}
                   %difference = linalg.sub ins(%product, %c : {c}, {c}) outs(%none : {c}) -> {c}
                   %columns = linalg.vecmat ins(%x, %difference : {x}, {c}) outs(%y : {y}) -> {y}
                   return %difference, %columns : {c}, {y}
                 }}",
                    if is_sparse { "tensor.empty()" } else { "arith.constant dense<0>" }
                ),
            )
        };
        let mut values = |shape: &[usize], density| {
            Operand { loops: shape.iter().map(|&extent| (' ', extent)).collect(), encoding: String::new() }
                .values(random, density)
        };
        let inputs = [
            values(&[m, k], 0.3)?,
            values(&[k, n], 20.0 / (60.0 + n as f32))?,
            values(&[m, n], 0.5)?,
            values(&[m], 1.0)?,
            values(&[n], 1.0)?,
        ];
        let expected = common::runtimes()[0].load(&program(false)?, None)?.call(&inputs)?;
        for runtime in common::runtimes().iter().filter(|runtime| case < 3 || !runtime.is_gpu()) {
            for (found, expected) in runtime.load(&program(true)?, None)?.call(&inputs)?.iter().zip(&expected)
            {
                assert_eq!(found.to_dense()?, expected.to_dense()?, "case {case} on {runtime}");
            }
        }
    }
    Ok(())
}

#[test]
fn products_of_block_matrices_need_no_sort() -> Result<()> {
    let [i, j, k] = LOOPS;
    let formats = [
        "i floordiv 2 : dense, j floordiv 3 : compressed, i mod 2 : dense, j mod 3 : dense",
        "i floordiv 4 : compressed, j floordiv 2 : compressed, j mod 2 : dense, i mod 4 : dense",
        "i floordiv 2 : dense, j : compressed, i mod 2 : dense",
    ];
    for (seed, (levels, columns)) in formats.iter().flat_map(|levels| [(levels, 0), (levels, 1)]).enumerate()
    {
        let dense = |first| Operand { loops: [first, k][..=columns].into(), encoding: String::new() };
        let encoding = format!(", #sparse_tensor.encoding<{{ map = (i, j) -> ({levels}) }}>");
        let operands = [Operand { loops: vec![i, j], encoding }, dense(j), dense(i), dense(i)];
        let random = &mut Rng::with_seed(seed as u64);
        let values = operands
            .iter()
            .zip([0.2, 1.0, 1.0, 1.0])
            .map(|(operand, density)| operand.values(random, density));
        let inputs = values.collect::<Result<Vec<_>>>()?;
        let parse = |is_sparse| {
            Program::parse("blocks.mlir", program(&operands, ["muli", "muli", "addi"], is_sparse))
        };
        let expected = common::runtimes()[0].load(&parse(false)?, None)?.call(&inputs)?;
        for runtime in common::runtimes() {
            assert!(!runtime.specialize(&parse(true)?).ir(None, &[])?.contains("Sort"), "{levels}");
            assert_eq!(runtime.load(&parse(true)?, None)?.call(&inputs)?, expected, "{levels} on {runtime}");
        }
    }
    Ok(())
}
