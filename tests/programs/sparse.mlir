// SpMV over CSR is one segmented reduction, and an empty row keeps its starting value.
// input: 3x3xf32=1,0,2,0,0,0,0,3,0
// input: 3xf32=1,10,100
// input: 3xf32=0.5
// expect: 3xf32=201.5,0.5,30.5
// dispatches: 1
#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
func.func @main(%a: tensor<?x?xf32, #CSR>, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.matvec ins(%a, %x : tensor<?x?xf32, #CSR>, tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----
// A row's maximum sees its implicit zeros.
// input: 2x2xi32=-5,0,-1,-2
// input: 2xi32=-100
// expect: 2xi32=0,-1
#CSR = #sparse_tensor.encoding<{ dimLevelType = ["dense", "compressed"] }>
func.func @main(%a: tensor<2x2xi32, #CSR>, %least: tensor<2xi32>) -> tensor<2xi32> {
  %r = linalg.reduce { arith.maxsi } ins(%a : tensor<2x2xi32, #CSR>) outs(%least : tensor<2xi32>) dimensions = [1]
  return %r : tensor<2xi32>
}

// -----
// Time and memory follow the entries: a sum, a product and a transpose of 10^12 elements.
// expect: index=3
// expect: index=2
// expect: f32=12
#DCSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>
!huge = tensor<1000000x1000000xf32, #DCSR>
func.func @main() -> (index, index, f32) {
  %a = arith.constant sparse<[[5, 999999], [999999, 999999]], [3.0, 4.0]> : !huge
  %e = tensor.empty() : !huge
  %t = linalg.transpose ins(%a : !huge) outs(%e : !huge) permutation = [1, 0]
  %sum = linalg.add ins(%a, %t : !huge, !huge) outs(%e : !huge) -> !huge
  %product = linalg.matmul ins(%a, %a : !huge, !huge) outs(%e : !huge) -> !huge
  %m = sparse_tensor.number_of_entries %sum : !huge
  %n = sparse_tensor.number_of_entries %product : !huge
  %row = arith.constant 5 : index
  %column = arith.constant 999999 : index
  %x = tensor.extract %product[%row, %column] : !huge
  return %m, %n, %x : index, index, f32
}

// -----
// input: 3xi32=0,2,1
// input: 2xi32=0,1
// input: 2xf32=1,2
// error: the positions decrease
#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
func.func @main(%p: tensor<3xi32>, %c: tensor<2xi32>, %v: tensor<2xf32>) -> tensor<2x2xf32, #CSR> {
  %r = sparse_tensor.assemble (%p, %c), %v : (tensor<3xi32>, tensor<2xi32>), tensor<2xf32> to tensor<2x2xf32, #CSR>
  return %r : tensor<2x2xf32, #CSR>
}
