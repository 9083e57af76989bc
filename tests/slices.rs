//! Calls on the caller's own memory.

mod common;

use tensel::{ErrorKind, Program, Result, View, ViewMut};

/// Returns an update of its argument twice, the argument itself, and a number.
const UPDATE: &str = "
    func.func @main(%x: tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?xi32>, i32) {
      %c1 = arith.constant 1 : index
      %old = tensor.extract %x[%c1] : tensor<?xi32>
      %doubled = arith.addi %x, %x : tensor<?xi32>
      %y = tensor.insert %old into %doubled[%c1] : tensor<?xi32>
      return %y, %y, %x, %old : tensor<?xi32>, tensor<?xi32>, tensor<?xi32>, i32
    }";

fn spmv(levels: &str) -> Result<Program> {
    let text = format!(
        "!sparse = tensor<?x?xf32, #sparse_tensor.encoding<{{ map = (i, j) -> ({levels}) }}>>
         func.func @main(%a: !sparse, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {{
           %r = linalg.matvec ins(%a, %x : !sparse, tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
           return %r : tensor<?xf32>
         }}"
    );
    Program::parse("spmv.mlir", text)
}

type Arrays = &'static [&'static [u32]];

const CSR: &str = "i : dense, j : compressed";
const COO: &str = "i : compressed(nonunique), j : singleton";

#[test]
fn results_reach_slices_at_any_alignment() -> Result<()> {
    for runtime in common::runtimes() {
        let function = runtime.load(&Program::parse("update.mlir", UPDATE)?, None)?;
        for start in 0..2 {
            let (numbers, shape) = (Vec::from_iter(0..5_i32), [3]);
            let mut results = [(); 3].map(|()| vec![-1_i32; 5]);
            let outputs = results.iter_mut().map(|result| ViewMut::new(&shape, &mut result[start..][..3]));
            let input = View::new(&shape, &numbers[start..][..3])?;
            let rest = function.call_into(&[input], &mut outputs.collect::<Result<Vec<_>>>()?)?;
            let expected = match start {
                0 => [[0, 1, 4, -1, -1], [0, 1, 4, -1, -1], [0, 1, 2, -1, -1]],
                _ => [[-1, 2, 2, 6, -1], [-1, 2, 2, 6, -1], [-1, 1, 2, 3, -1]],
            };
            assert_eq!((results, numbers), (expected.map(Vec::from), vec![0, 1, 2, 3, 4]), "{runtime}");
            assert_eq!(rest[0].to_dense()?.as_slice::<i32>()?, [start as i32 + 1]);
        }
    }
    Ok(())
}

#[test]
fn a_slice_of_the_wrong_shape_or_type_is_refused() -> Result<()> {
    for runtime in common::runtimes() {
        let function = runtime.load(&Program::parse("update.mlir", UPDATE)?, None)?;
        let refusal =
            |output| function.call_into(&[View::new(&[3], &[1, 2, 3]).unwrap()], &mut [output]).unwrap_err();
        let (mut long, mut floats) = ([0_i32; 4], [0_f32; 3]);
        assert_eq!(
            refusal(ViewMut::new(&[4], &mut long)?).message(),
            "result 0: expected 3xi32, found 4xi32"
        );
        assert_eq!(
            refusal(ViewMut::new(&[3], &mut floats)?).message(),
            "result 0: expected 3xi32, found 3xf32"
        );
    }
    assert_eq!(
        View::new(&[2, 2], &[1, 2, 3]).unwrap_err().message(),
        "3 elements do not fill the shape [2, 2]"
    );
    Ok(())
}

#[test]
fn sparse_arrays_are_borrowed_or_sorted_and_a_destination_is_left_alone() -> Result<()> {
    // Each is [[5, 0, 6], [0, 0, 0], [0, 7, 0]].
    let cases: [(&str, Arrays, &[f32]); 5] = [
        (CSR, &[&[0, 2, 2, 3], &[0, 2, 1]], &[5.0, 6.0, 7.0]),
        (CSR, &[&[0, 3, 3, 4], &[2, 0, 2, 1]], &[2.0, 5.0, 4.0, 7.0]),
        (COO, &[&[0, 3], &[0, 0, 2], &[0, 2, 1]], &[5.0, 6.0, 7.0]),
        (COO, &[&[0, 3], &[2, 0, 0], &[1, 2, 0]], &[7.0, 6.0, 5.0]),
        (
            "i : compressed, j : compressed",
            &[&[0, 3], &[0, 1, 2], &[0, 2, 2, 3], &[0, 2, 1]],
            &[5.0, 6.0, 7.0],
        ),
    ];
    for runtime in common::runtimes() {
        for (levels, arrays, values) in cases {
            let (x, y, mut result) = (vec![1.0_f32, 10.0, 100.0], vec![0.5_f32; 3], vec![0.0_f32; 3]);
            let inputs = [View::sparse(&[3, 3], arrays, values), View::new(&[3], &x)?, View::new(&[3], &y)?];
            runtime
                .load(&spmv(levels)?, None)?
                .call_into(&inputs, &mut [ViewMut::new(&[3], &mut result)?])?;
            assert_eq!((result, y), (vec![605.5, 0.5, 70.5], vec![0.5; 3]), "{runtime}: {arrays:?}");
        }
    }
    Ok(())
}

#[test]
fn malformed_sparse_arrays_are_refused() -> Result<()> {
    let function = common::runtimes()[0].load(&spmv(CSR)?, None)?;
    let cases: [(Arrays, &str); 6] = [
        (&[&[0, 2, 1, 2], &[0, 1]], "level 1: its positions decrease after place 1"),
        (&[&[0, 1, 1, 9], &[0, 1]], "its positions run from 0 to 9, not from 0 to its 2 coordinates"),
        (&[&[0, 1, 2], &[0, 1]], "level 1 needs 4 positions, not 3"),
        (&[&[0, 1, 1, 2], &[0, 3]], "entry 1 has coordinate 3, but the level's size is 3"),
        (&[&[0, 1, 1, 1], &[0]], "there must be 1 values, not 2"),
        (&[&[0, 1]], "the encoding needs rank 2 and 2 arrays"),
    ];
    for (arrays, cause) in cases {
        let vector = View::new(&[3], &[0.0_f32; 3])?;
        let error = function
            .call_into(&[View::sparse(&[3, 3], arrays, &[1.0_f32; 2]), vector, vector], &mut [])
            .unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.message().contains(cause), "{error}");
    }
    Ok(())
}
