// input: 2xindex=3,1
// input: 3xindex=2,1,4
// expect: 3xindex=2,3,4
// dispatches: 0
func.func @main(%a: !shape.shape, %b: !shape.shape) -> !shape.shape {
  %r = shape.broadcast %a, %b : !shape.shape, !shape.shape -> !shape.shape
  return %r : !shape.shape
}

// -----
// An error shape that is never used is no failure.
// input: 1xindex=3
// input: 1xindex=2
// expect: i1=false
func.func @main(%a: !shape.shape, %b: !shape.shape) -> i1 {
  %unused = shape.broadcast %a, %b : !shape.shape, !shape.shape -> !shape.shape
  %r = shape.is_broadcastable %a, %b : !shape.shape, !shape.shape
  return %r : i1
}

// -----
// input: 3xf32=0
// input: 2xf32=0
// error: shape.cstr_eq: the shapes [[3], [2]] are not equal
func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) {
  %0 = shape.shape_of %a : tensor<?xf32> -> !shape.shape
  %1 = shape.shape_of %b : tensor<?xf32> -> !shape.shape
  %2 = shape.cstr_eq %0, %1 : !shape.shape, !shape.shape
  return
}

// -----
// What a check in one arm shows is not assumed after it.
// input: 3xf32=0
// input: 2xf32=0
// input: i1=false
// expect: index=2
func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>, %strict: i1) -> index {
  %axis = arith.constant 0 : index
  %m = tensor.dim %a, %axis : tensor<?xf32>
  %n = tensor.dim %b, %axis : tensor<?xf32>
  scf.if %strict {
    %same = arith.cmpi eq, %m, %n : index
    cf.assert %same, "the lengths differ"
  }
  return %n : index
}
