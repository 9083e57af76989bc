//! Whole error messages, as people see them.

use tensel::{ErrorKind, Program};

fn problem(text: &str) -> tensel::Error {
    Program::parse("bad.mlir", text).map_or_else(|error| error, |program| program.check().remove(0))
}

#[test]
fn an_undefined_value() {
    insta::assert_snapshot!(problem("func.func @main() -> f32 {\n  return %x : f32\n}"));
}

#[test]
fn a_broken_rule_of_an_op() {
    insta::assert_snapshot!(problem(
        "func.func @main(%a: tensor<1x5x4x1xf32>) {
  %r = tosa.max_pool2d %a {kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>,
      pad = array<i64: 0, 0, 0, 0>} : (tensor<1x5x4x1xf32>) -> tensor<1x2x2x1xf32>
  return
}"
    ));
}

#[test]
fn a_file_that_ends_early() {
    insta::assert_snapshot!(problem("func.func @main(%a: tensor<2x"));
}

#[test]
fn another_dialect() {
    insta::assert_snapshot!(problem(
        "func.func @main(%a: tensor<f32>) {\n  %r = stablehlo.abs %a : tensor<f32>\n}"
    ));
}

#[test]
fn check_lists_every_unknown_op() {
    let text = "func.func @main() {\n  \"a.b\"() : () -> ()\n  \"c.d\"() : () -> ()\n  return\n}";
    let problems = Program::parse("bad.mlir", text).unwrap().check();
    assert_eq!(
        problems.iter().map(|problem| problem.message()).collect::<Vec<_>>(),
        ["the op `a.b` is not supported", "the op `c.d` is not supported"]
    );
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let function = |body: String| format!("func.func @main() {{ {body} return }}");
    let hostile = [
        "module {".repeat(1_000_000),
        function(format!("%a = arith.constant dense<{}", "[".repeat(1_000_000))),
        function(format!("%a = affine.apply affine_map<() -> ({}1)>()", "1 + ".repeat(1_000_000))),
        function("%a = arith.constant dense<1> : tensor<100000x100000x100000xi8>".into()),
        function("%a = tensor.empty() : tensor<9999999999x9999999999x9999999999xi8>".into()),
        function("func.call @main() : () -> ()".into()),
    ];
    for text in hostile {
        assert_eq!(problem(&text).kind(), ErrorKind::Limit, "{}", &text[..60.min(text.len())]);
    }
}

#[test]
fn unknown_ops_in_their_own_syntax_are_all_listed() {
    insta::assert_snapshot!(problem(
        "func.func @main(%a: tensor<f32>) {
  %b = stablehlo.abs %a : tensor<f32>
  %c, %d = \"chlo.top_k\"(%b) {k = 1,
      mhlo.sharding = \"x\"} : (tensor<f32>) -> (tensor<f32>, tensor<i32>)
  %e = arith.addf %c, %c : tensor<f32>
  %f = stablehlo.abs %e : tensor<f32>
  %g = stablehlo.abs %f : tensor<f32>
  stablehlo.return
}"
    ));
}

#[test]
fn other_kinds_of_file_are_named_with_the_way_to_convert_them() {
    let elided = "func.func @main() -> tensor<9xf32> {
      %w = arith.constant dense_resource<__elided__> : tensor<9xf32>
      return %w : tensor<9xf32> }";
    assert!(problem(elided).message().contains("export it again"));
    assert!(
        problem("func.func @main(%a: !torch.int) { %b = torch.aten.neg %a }")
            .message()
            .contains("linalg-on-tensors")
    );
    for (bytes, advice) in [
        (&b"ML\xefR\x0d"[..], "is MLIR bytecode; turn it into text with `mlir-opt`"),
        (b"\x1c\0\0\0TFL3", "tosa-converter-for-tflite"),
        (b"\x08\x08\x12\x07pytorch", "ONNX"),
        (b"PK\x03\x04", "PyTorch"),
    ] {
        assert!(Program::from_bytes("model", bytes.into()).unwrap_err().message().contains(advice));
    }
}
