//! Sparse products that have methods of their own, against the same programs over dense tensors.

mod common;

use fastrand::Rng;
use tensel::{HostValue, Program, Result, Tensor};

const FORMATS: [&str; 4] = [
    "i : dense, j : compressed",
    "j : dense, i : compressed",
    "i floordiv 2 : dense, j floordiv 3 : compressed, i mod 2 : dense, j mod 3 : dense",
    "i floordiv 2 : compressed, j floordiv 3 : compressed, i mod 2 : dense, j mod 3 : dense",
];

fn program([rows, columns, width]: [usize; 3], encoding: &str) -> Result<Program> {
    let text = format!(
        "!a = tensor<{rows}x{columns}xf32{encoding}>
         !x = tensor<{columns}xf32>
         !y = tensor<{rows}xf32>
         !b = tensor<{columns}x{width}xf32>
         !c = tensor<{rows}x{width}xf32>
         !d = tensor<{width}x{rows}xf32>
         !e = tensor<{width}x{columns}xf32>
         func.func @main(%a: !a, %mask: !a, %x: !x, %y: !y, %b: !b, %c: !c, %d: !d, %e: !e) -> (!y, !x, !c, !e, !a) {{
           %0 = linalg.matvec ins(%a, %x : !a, !x) outs(%y : !y) -> !y
           %1 = linalg.vecmat ins(%y, %a : !y, !a) outs(%x : !x) -> !x
           %2 = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
           %3 = linalg.matmul ins(%d, %a : !d, !a) outs(%e : !e) -> !e
           %none = tensor.empty() : !a
           %4 = linalg.mul ins(%a, %mask : !a, !a) outs(%none : !a) -> !a
           return %0, %1, %2, %3, %4 : !y, !x, !c, !e, !a
         }}"
    );
    Program::parse("products.mlir", text)
}

#[test]
fn products_by_rows_columns_and_blocks() -> Result<()> {
    let random = &mut Rng::with_seed(0);
    for sizes @ [m, n, k] in [[8, 9, 5], [0, 3, 2], [4, 0, 2], [2, 3, 0], [6, 6, 1], [70, 90, 19]] {
        let mut values = |shape: &[usize]| {
            let element = |_: usize| if random.u8(..3) == 0 { random.i32(1..5) as f32 } else { 0.0 };
            Tensor::new(shape, &Vec::from_iter((0..shape.iter().product()).map(element))).map(HostValue::from)
        };
        let shapes = [&[m, n][..], &[m, n], &[n], &[m], &[n, k], &[m, k], &[k, m], &[k, n]];
        let inputs = shapes.into_iter().map(&mut values).collect::<Result<Vec<_>>>()?;
        let expected = common::runtimes()[0].load(&program(sizes, "")?, None)?.call(&inputs)?;
        for format in FORMATS {
            let program =
                program(sizes, &format!(", #sparse_tensor.encoding<{{ map = (i, j) -> ({format}) }}>"))?;
            for runtime in common::runtimes().iter().filter(|runtime| !runtime.is_gpu()) {
                for (found, expected) in runtime.load(&program, None)?.call(&inputs)?.iter().zip(&expected) {
                    assert_eq!(found.to_dense()?, expected.to_dense()?, "{sizes:?}, {format}, on {runtime}");
                }
            }
        }
    }
    Ok(())
}
