// A softmax is one row kernel.
// input: 2x2xf32=1000,1000,-inf,3
// expect: 2x2xf32=0.5,0.5,0,1
// within: 1e-6
// dispatches: 1
func.func @main(%a: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %r = linalg.softmax dimension(1) ins(%a : tensor<?x2xf32>) outs(%a : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %r : tensor<?x2xf32>
}

// -----
// A reduction that does not commute runs in order.
// input: 4xi32=1,2,3,4
// input: i32=9
// expect: i32=91234
func.func @main(%digits: tensor<4xi32>, %first: tensor<i32>) -> tensor<i32> {
  %ten = arith.constant 10 : i32
  %r = linalg.reduce ins(%digits : tensor<4xi32>) outs(%first : tensor<i32>) dimensions = [0] (%digit: i32, %number: i32) {
    %shifted = arith.muli %number, %ten : i32
    %next = arith.addi %shifted, %digit : i32
    linalg.yield %next : i32
  }
  return %r : tensor<i32>
}

// -----
// A product over nothing leaves its destination.
// input: 2x0xf32=
// input: 0x1xf32=
// input: 2x1xf32=7,8
// expect: 2x1xf32=7,8
func.func @main(%a: tensor<2x?xf32>, %b: tensor<?x1xf32>, %c: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<2x?xf32>, tensor<?x1xf32>) outs(%c : tensor<2x1xf32>) -> tensor<2x1xf32>
  return %r : tensor<2x1xf32>
}

// -----
// Only the arm that is taken can fail.
// input: 2xi32=5,6
// expect: 3xi32=5,6,-1
func.func @main(%a: tensor<2xi32>) -> tensor<3xi32> {
  %two = arith.constant 2 : index
  %none = arith.constant -1 : i32
  %r = tensor.generate {
  ^bb0(%i: index):
    %inside = arith.cmpi ult, %i, %two : index
    %x = scf.if %inside -> i32 {
      %element = tensor.extract %a[%i] : tensor<2xi32>
      scf.yield %element : i32
    } else {
      scf.yield %none : i32
    }
    tensor.yield %x : i32
  } : tensor<3xi32>
  return %r : tensor<3xi32>
}

// -----
// The functions that are built from primitives, at their edges.
// input: 4xf32=0,1e-10,8,-inf
// expect: 4xf32=0,1e-10,2.7764723,-inf
// expect: 4xf32=0,0.00046415889,2,-inf
// expect: 4xf32=1,1,1.1224297e-29,2
// expect: 4xf32=0,1e-10,1.4464413,-1.5707964
// within: 5e-7
func.func @main(%a: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0 = math.asinh %a : tensor<4xf32>
  %1 = math.cbrt %a : tensor<4xf32>
  %2 = math.erfc %a : tensor<4xf32>
  %3 = math.atan %a : tensor<4xf32>
  return %0, %1, %2, %3 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// -----
// input: 2x3xf32=0
// input: 2x2xf32=0
// error: loop 2 has 3 trips, but operand 1, of shape [2, 2], needs 2
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%b : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}
