// A slice is updated in place, by one kernel.
// input: 4xi32=1,2,3,4
// expect: 4xi32=1,4,9,4
// dispatches: 1
// copies: 0
func.func @main(%a: tensor<4xi32>) -> tensor<4xi32> {
  %slice = tensor.extract_slice %a[1] [2] [1] : tensor<4xi32> to tensor<2xi32>
  %squares = arith.muli %slice, %slice : tensor<2xi32>
  %r = tensor.insert_slice %squares into %a[1] [2] [1] : tensor<2xi32> into tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----
// A slice that overlaps its target is read whole before it is written.
// input: 4xi32=1,2,3,4
// expect: 4xi32=1,1,2,3
// dispatches: 2
func.func @main(%a: tensor<4xi32>) -> tensor<4xi32> {
  %slice = tensor.extract_slice %a[0] [3] [1] : tensor<4xi32> to tensor<3xi32>
  %r = tensor.insert_slice %slice into %a[1] [3] [1] : tensor<3xi32> into tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----
// A loop's initial value that is read afterwards is copied once, and not at every trip.
// input: 3xi32=1,1,1
// expect: 3xi32=1,2,3
// expect: 3xi32=1,1,1
// copies: 1
func.func @main(%a: tensor<3xi32>) -> (tensor<3xi32>, tensor<3xi32>) {
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %sums = scf.for %i = %one to %three step %one iter_args(%t = %a) -> tensor<3xi32> {
    %before = arith.subi %i, %one : index
    %x = tensor.extract %t[%before] : tensor<3xi32>
    %y = tensor.extract %t[%i] : tensor<3xi32>
    %sum = arith.addi %x, %y : i32
    %next = tensor.insert %sum into %t[%i] : tensor<3xi32>
    scf.yield %next : tensor<3xi32>
  }
  return %sums, %a : tensor<3xi32>, tensor<3xi32>
}

// -----
// A write through one view of a memref shows in another.
// input: 2x2xi32=1,2,3,4
// expect: 4xi32=1,0,3,0
func.func @main(%m: memref<2x2xi32>) -> memref<4xi32> {
  %zero = arith.constant 0 : i32
  %flat = memref.collapse_shape %m [[0, 1]] : memref<2x2xi32> into memref<4xi32>
  %column = memref.subview %m[0, 1] [2, 1] [1, 1] : memref<2x2xi32> to memref<2xi32, strided<[2], offset: 1>>
  linalg.fill ins(%zero : i32) outs(%column : memref<2xi32, strided<[2], offset: 1>>)
  return %flat : memref<4xi32>
}
