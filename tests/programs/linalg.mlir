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

// -----
// A result's map may add loops: a product of polynomials, where points meet, and a flattening, where none do.
// input: 3xi32=1,2,3
// input: 2xi32=1,10
// input: 4xi32=0
// input: 6xi32=0
// expect: 4xi32=1,12,23,30
// expect: 6xi32=1,10,2,20,3,30
#first = affine_map<(i, j) -> (i)>
#second = affine_map<(i, j) -> (j)>
func.func @main(%a: tensor<3xi32>, %b: tensor<2xi32>, %c: tensor<4xi32>, %d: tensor<6xi32>) -> (tensor<4xi32>, tensor<6xi32>) {
  %r = linalg.contract indexing_maps = [#first, #second, affine_map<(i, j) -> (i + j)>]
      ins(%a, %b : tensor<3xi32>, tensor<2xi32>) outs(%c : tensor<4xi32>) -> tensor<4xi32>
  %s = linalg.contract indexing_maps = [#first, #second, affine_map<(i, j) -> (2 * i + j)>]
      ins(%a, %b : tensor<3xi32>, tensor<2xi32>) outs(%d : tensor<6xi32>) -> tensor<6xi32>
  return %r, %s : tensor<4xi32>, tensor<6xi32>
}

// -----
// Two columns are gathered, and scattered to each other's places.
// input: 2x3xi8=1,2,3,4,5,6
// input: 2x1xindex=2,0
// input: 2x1xindex=0,2
// expect: 2x3xi8=3,2,1,6,5,4
func.func @main(%a: tensor<2x3xi8>, %from: tensor<2x1xindex>, %to: tensor<2x1xindex>) -> tensor<2x3xi8> {
  %columns = tensor.gather %a[%from] gather_dims([1]) : (tensor<2x3xi8>, tensor<2x1xindex>) -> tensor<2x2xi8>
  %r = tensor.scatter %columns into %a[%to] scatter_dims([1]) unique
      : (tensor<2x2xi8>, tensor<2x3xi8>, tensor<2x1xindex>) -> tensor<2x3xi8>
  return %r : tensor<2x3xi8>
}

// -----
// input: 1x2xf32=0
// expect: 1x2xf32=2.599094,5.168415
// within: 1e-5
func.func @main(%out: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %least = arith.constant 0.0 : f64
  %greatest = arith.constant 10.0 : f64
  %seed = arith.constant 42 : i32
  %r = linalg.fill_rng_2d ins(%least, %greatest, %seed : f64, f64, i32) outs(%out : tensor<1x2xf32>) -> tensor<1x2xf32>
  return %r : tensor<1x2xf32>
}
