//! Nests of no particular structure, scans and sorts.

use fastrand::Rng;
use tensel_core::body::NodeId;
use tensel_core::kernel::*;
use tensel_core::scalar::BinaryOp::*;
use tensel_core::scalar::ScalarType::{self, *};
use tensel_core::scalar::{BinaryOp, Comparison, Op, Scalar, UnaryOp};

use crate::support::{Case, bytes_of, check, expect_mostly, for_seeds, pick, random};

/// Extents with at most about `points` points in all.
fn extents(rng: &mut Rng, loops: usize, mut points: usize) -> Vec<usize> {
    let mut extents = Vec::new();
    for _ in 0..loops {
        let most = pick(rng, &[4, 20, 70, 300, 3000, 40_000]).min(points).max(2);
        extents.push(rng.usize(2..=most));
        points /= extents[extents.len() - 1];
    }
    rng.shuffle(&mut extents);
    extents
}

/// Any kind of leaf, over some of `loops`.
fn leaf(case: &mut Case, ty: ScalarType, loops: &[usize]) -> NodeId {
    let rng = &mut case.rng.fork();
    let mut some: Vec<usize> = loops.iter().copied().filter(|_| rng.u8(..4) != 0).collect();
    if rng.u8(..3) == 0 {
        rng.shuffle(&mut some);
    }
    match rng.u8(..10) {
        0 => {
            case.params.push(random(rng, ty));
            case.nest.body.source(ty, Source::Param(case.params.len() - 1), &[])
        }
        1 => {
            let index = case.affine(3, &some.iter().map(|&l| (l, rng.usize(1..4))).collect::<Vec<_>>());
            let index = case.nest.body.source(I32, Source::Index(index), &[]);
            let small = case.with_constant(And, index, 7);
            case.cast(small, ty)
        }
        2 | 3 => {
            let (indexed, direct) = some.split_at(rng.usize(..=some.len()));
            let index = case.load(Usage::Read, I32, indexed);
            let index = case.with_constant(Rem, index, 7);
            case.gather(ty, index, 5, direct)
        }
        4..7 => {
            let mut axes = case.axes(&some);
            for (index, extent) in &mut axes {
                let step = pick(rng, &[1, 1, 2, -1]);
                index.steps.iter_mut().for_each(|own| *own *= step);
                index.offset = rng.i64(-2..=2) + if step < 0 { *extent as i64 } else { 0 };
            }
            let access = case.tensor_at(Usage::Read, ty, &axes);
            let fill =
                (!access.guards.is_empty()).then(|| case.load(Usage::Read, ty, &some[..some.len() / 2]));
            case.nest.body.source(ty, Source::Load(access), fill.as_slice())
        }
        _ => case.load(Usage::Read, ty, &some),
    }
}

/// A few operations on new leaves and on `known`.
fn expression(case: &mut Case, ty: ScalarType, loops: &[usize], known: &[NodeId]) -> NodeId {
    let mut nodes: Vec<NodeId> = known.iter().map(|&node| case.cast(node, ty)).collect();
    let mut value = leaf(case, ty, loops);
    for index in 0..case.rng.usize(..3) + known.len() {
        nodes.push(leaf(case, ty, loops));
        let (other, op) = (nodes[index], pick(&mut case.rng, &[Add, Sub, Max, Min, Mul]));
        value = if op == Mul {
            let test = case.nest.body.apply(Comparison::Less, &[value, other]);
            case.nest.body.apply(Op::Select, &[test, pick(&mut case.rng, &nodes), value])
        } else {
            case.binary(op, value, other)
        };
    }
    value
}

fn store_somehow(case: &mut Case, value: NodeId, loops: &[usize]) {
    let (mut axes, ty) = (case.axes(loops), case.nest.body[value].ty);
    match (case.rng.u8(..6), loops) {
        (0, [.., _]) => {
            axes.iter_mut().for_each(|(index, _)| index.offset = case.rng.i64(-1..=1));
            case.rng.shuffle(&mut axes);
            let access = case.tensor_at(Usage::Update, ty, &axes);
            case.nest.stores.push(Store::new(access, value));
        }
        (1, _) => {
            let (access, condition) = (case.tensor(Usage::Update, ty, loops), Some(leaf(case, I1, loops)));
            let old = case.load_or(access.clone(), Scalar::zero(ty));
            let value = case.binary(Sub, value, old);
            case.nest.stores.push(Store { condition, ..Store::new(access, value) });
        }
        (2, &[.., _]) => {
            let axis = case.rng.usize(..axes.len());
            let mut order: Vec<i32> = (0..axes[axis].1 as i32).collect();
            case.rng.shuffle(&mut order);
            let index = case.load_values(Usage::Read, loops[axis], order.into_iter().map(Scalar::from));
            let mut access = case.tensor_at(Usage::Update, ty, &axes);
            let stride = std::mem::take(&mut access.address.steps[loops[axis]]);
            access.gathers.push(Gather { stride, extent: axes[axis].1 });
            case.nest.stores.push(Store { gathered: [index][..].into(), ..Store::new(access, value) });
        }
        _ => case.store(value, loops),
    }
}

fn trap_sometimes(case: &mut Case, loops: &[usize]) {
    for code in 0..case.rng.u32(..8).saturating_sub(5) {
        let byte = case.load(Usage::Read, I16, loops);
        let rare = case.nest.body.constant(Scalar::from_i64(I16, -32_760));
        let failed = case.nest.body.apply(Comparison::Less, &[byte, rare]);
        case.nest.traps.push(Trap { failed, code });
    }
}

#[test]
fn maps() {
    for_seeds(400, |rng| {
        let loops: Vec<usize> = (0..rng.usize(..5)).collect();
        let extents = extents(rng, loops.len(), 6000);
        let mut case = Case::new(rng, &extents, &[]);
        for _ in 0..rng.usize(1..3) {
            let value =
                expression(&mut case, pick(rng, &[I8, I16, I32, I64, F16, F32, F32, F64]), &loops, &[]);
            store_somehow(&mut case, value, &loops);
        }
        trap_sometimes(&mut case, &loops);
        case.check();
    });
}

fn combiner(rng: &mut Rng, ty: ScalarType) -> BinaryOp {
    match ty.is_float() {
        true => pick(rng, &[Add, Add, Max, Min, MaxNumber, MinNumber]),
        false => pick(rng, &[Add, Mul, Max, Min, MaxUnsigned, MinUnsigned, And, Or, Xor]),
    }
}

/// Adds a fold of any kind that may use the results in `known`.
fn any_fold(case: &mut Case, stage: usize, known: &[NodeId]) -> NodeId {
    let all: Vec<usize> = (0..case.nest.extents.len()).collect();
    let ty = pick(&mut case.rng, &[I1, I8, I16, I32, I64, F32, F32, F64]);
    let known: Vec<NodeId> = known.iter().map(|&node| case.cast(node, I8)).collect();
    let mut term = expression(case, ty, &all, &known);
    let step = match case.rng.u8(..8) {
        0 | 1 if case.nest.inner().len() == 1 => {
            Step::ArgMax(if ty.is_float() { pick(&mut case.rng, &[Max, MaxNumber]) } else { Max })
        }
        2 => Step::Ordered,
        _ => Step::Combine(combiner(&mut case.rng, ty)),
    };
    if step == Step::Ordered {
        let running = case.nest.body.source(ty, Source::Accumulator(case.nest.folds.len()), &[]);
        term = case.binary(Sub, term, running);
    }
    let init = leaf(case, if let Step::ArgMax(_) = step { I32 } else { ty }, &all[..case.nest.outer]);
    case.fold(stage, step, init, term)
}

#[test]
fn reductions_in_stages() {
    for_seeds(500, |rng| {
        let (outer, inner) = (rng.usize(..3), rng.usize(1..3));
        let (extents, all) = (extents(rng, outer + inner, 5000), Vec::from_iter(0..outer + inner));
        let mut case = Case::new(rng, &extents[..outer], &extents[outer..]);
        let mut results = Vec::new();
        for stage in 0..rng.usize(1..3) {
            let known = results.clone();
            results.extend((0..rng.usize(1..3)).map(|_| any_fold(&mut case, stage, &known)));
        }
        results.iter().for_each(|&result| store_somehow(&mut case, result, &all[..outer]));
        if rng.bool() {
            let value = expression(&mut case, F64, &all, &results[..1]);
            store_somehow(&mut case, value, &all);
        }
        trap_sometimes(&mut case, &all);
        case.check();
    });
}

#[test]
fn softmaxes() {
    expect_mostly("softmax", 120, |rng| {
        let mut extents = extents(rng, 2, 12_000);
        if rng.u8(..3) == 0 {
            extents[1] = rng.usize(2..=16);
        }
        let (mut case, loops) =
            (Case::new(rng, &extents[..1], &extents[1..]), pick(rng, &[[0, 1], [0, 1], [0, 1], [1, 0]]));
        let access = case.tensor(Usage::Read, F32, &loops);
        for odd in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 200.0] {
            Scalar::from(odd).write(&mut case.data[access.operand], rng.usize(..extents[0] * extents[1]));
        }
        // One row is masked, and the next all but its end.
        let first = rng.usize(..extents[0]) * extents[1];
        for at in first..(first + 2 * extents[1] - 1).min(extents[0] * extents[1]) {
            Scalar::from(f32::NEG_INFINITY).write(&mut case.data[access.operand], at);
        }
        let element = case.load_or(access, 0_f32.into());
        let greatest = case.reduce(0, pick(rng, &[Max, MaxNumber]), element);
        let is_masked = rng.bool().then(|| {
            let bound = case.nest.body.constant(f32::NEG_INFINITY);
            let is_bound = case.nest.body.apply(Comparison::Equal, &[element, bound]);
            case.reduce(0, And, is_bound)
        });
        let difference = case.binary(Sub, element, greatest);
        let power = case.nest.body.apply(UnaryOp::Exp, &[difference]);
        let (sum, one) = (case.reduce(1, Add, power), case.nest.body.constant(1_f32));
        let reciprocal = case.binary(Div, one, sum);
        let value =
            if rng.bool() { case.binary(Div, power, sum) } else { case.binary(Mul, power, reciprocal) };
        let zero = case.nest.body.constant(0_f32);
        let value =
            is_masked.map_or(value, |is_masked| case.nest.body.apply(Op::Select, &[is_masked, zero, value]));
        case.store(value, &loops);
        // The reference adds a row up in order, which loses more than the runtime does.
        case.check_with(|expected, actual| (actual.as_f64() / expected.as_f64() - 1.0).abs() < 1e-4)
    });
}

#[test]
fn reductions_of_narrow_and_wide_matrices() {
    for_seeds(80, |rng| {
        let mut shape = [rng.usize(2..20), rng.usize(100..700)];
        rng.shuffle(&mut shape);
        let (mut case, ty) = (Case::new(rng, &shape[..1], &shape[1..]), pick(rng, &[F32, F64, I32]));
        let element = case.load(Usage::Read, ty, pick(rng, &[&[0, 1], &[1, 0]]));
        let total = case.reduce(0, pick(rng, &[Add, Max]), element);
        case.store(total, &[0]);
        case.check();
    });
}

#[test]
fn gathers_of_rows() {
    for_seeds(30, |rng| {
        let (shape, ty) = ([rng.usize(2..300), pick(rng, &[3, 16, 24, 64, 128])], pick(rng, &[I8, F32, I64]));
        let mut case = Case::new(rng, &shape, &[]);
        let row = case.load_values(Usage::Read, 0, (0..shape[0]).map(|_| Scalar::from(rng.i32(-1..40))));
        let element = case.gather(ty, row, 37, &[1]);
        case.store(element, &[0, 1]);
        case.check();
    });
}

#[test]
fn long_reductions_are_split() {
    for_seeds(12, |rng| {
        let (few, ty) = (rng.usize(2..5), pick(rng, &[I8, I64, F32]));
        let mut case = Case::new(rng, &[few], &[150_001]);
        let term = case.load(Usage::Read, ty, pick(rng, &[&[0, 1], &[1, 0]]));
        let init = case.load(Usage::Read, ty, &[0]);
        let result = case.fold(0, Step::Combine(combiner(rng, ty)), init, term);
        case.store(result, &[0]);
        case.check();
    });
}

#[test]
fn extremes_and_their_places_among_nans() {
    for_seeds(100, |rng| {
        let (extents, ty) = (extents(rng, 2, 5000), pick(rng, &[F16, F32, F64]));
        let mut case = Case::new(rng, &extents[..1], &extents[1..]);
        let access = case.tensor(Usage::Read, ty, pick(rng, &[&[0, 1], &[1, 0]]));
        let (rarity, odd) = (pick(rng, &[1, 2, 50, 2000]), pick(rng, &[f64::NAN, f64::NEG_INFINITY]));
        for index in (0..extents[0] * extents[1]).filter(|_| rng.u32(..rarity) == 0) {
            Scalar::from_f64(ty, odd).write(&mut case.data[access.operand], index);
        }
        let (term, zero) = (case.load_or(access, Scalar::zero(ty)), case.nest.body.constant(0));
        let result = match rng.bool() {
            true => case.fold(0, Step::ArgMax(pick(rng, &[Max, MaxNumber])), zero, term),
            false => case.reduce(0, pick(rng, &[Max, Min, MaxNumber, MinNumber]), term),
        };
        case.store(result, &[0]);
        case.check();
    });
}

#[test]
fn segments_with_any_body() {
    for_seeds(300, |rng| {
        let mut lengths: Vec<usize> =
            (0..rng.usize(1..40)).map(|_| pick(rng, &[0, 0, 1, 2, 3, 17, 40])).collect();
        lengths.insert(rng.usize(..=lengths.len()), pick(rng, &[1, 900]));
        let outer = [lengths.len(), rng.usize(2..20)];
        let inner = [lengths.iter().sum(), 3];
        let (outer, inner) = (&outer[..rng.usize(1..3)], &inner[..pick(rng, &[1, 1, 1, 2])]);
        let mut case = Case::new(rng, outer, inner);
        case.segment(&lengths);
        for _ in 0..rng.usize(1..3) {
            let result = any_fold(&mut case, 0, &[]);
            store_somehow(&mut case, result, &[0, 1][..outer.len()]);
        }
        case.check();
    });
}

#[test]
fn rescales() {
    for_seeds(100, |rng| {
        let extents = extents(rng, 2, 5000);
        let mut case = Case::new(rng, &extents, &[]);
        let narrow = case.load(Usage::Read, I16, &[0, 1]);
        let wide = case.cast(narrow, I32);
        let byte = case.requantize(wide, rng.usize(..2));
        let value = case.with_constant(Max, byte, random(rng, I8));
        case.store(value, &[0, 1]);
        case.check();
    });
}

#[test]
fn searches() {
    for_seeds(40, |rng| {
        let (len, count) = (rng.i32(1..3000), rng.usize(2..3000));
        let mut case = Case::new(rng, &[count], &[]);
        let mut sorted = |count: usize, is_sorted: bool| {
            let mut values: Vec<i32> = (0..count).map(|_| case.rng.i32(-5..1000)).collect();
            values[..if is_sorted { count } else { 0 }].sort_unstable();
            values.into_iter().map(Scalar::from)
        };
        let (elements, keys, starts) =
            (sorted(len as usize, true), sorted(count, rng.bool()), sorted(count, true));
        let (operand, key) = (case.operand(Usage::Read, elements), case.load_values(Usage::Read, 0, keys));
        let counting =
            case.nest.body.source(I32, Source::Index(case.affine(rng.i64(-9..900), &[(0, 1)])), &[]);
        let key = pick(rng, &[key, counting]);
        let start =
            if rng.bool() { case.load_values(Usage::Read, 0, starts) } else { case.nest.body.constant(0) };
        let end = case.nest.body.constant(rng.i32(0..len * 2));
        let place = case.nest.body.source(I32, Source::Search(operand), &[key, start, end]);
        case.store(place, &[0]);
        case.check();
    });
}

#[test]
fn scans_and_sorts() {
    for_seeds(40, |rng| {
        let (len, bound) = (1 << rng.u32(..18), 1 << rng.u32(..31));
        let (len, bound) = (rng.usize(1..=len), rng.u32(1..=bound));
        let keys = bytes_of((0..len).map(|_| Scalar::from(rng.u32(..bound) as i32)));
        for (work, lens) in [(Work::Scan, &[len, len + 1][..]), (Work::Sort { bound }, &[len; 3])] {
            let mut operands: Vec<_> =
                lens.iter().map(|&len| Operand { ty: I32, len, usage: Usage::Write }).collect();
            let mut data: Vec<_> = lens.iter().map(|len| vec![0x55; len * 4]).collect();
            (operands[0].usage, data[0]) = (Usage::Read, keys.clone());
            check(&Kernel { operands, params: Vec::new(), dynamic: false, work }, &data, &[], |_, _| false);
        }
    });
}
