
// -----
// A concatenation of constants is built at load, even where its first part is a fill.
// input: 4xi32=1,2,3,4
// expect: 4xi32=8,9,8,10
// dispatches: 1
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  %fill = arith.constant dense<7> : tensor<2xi32>
  %rest = arith.constant dense<[5, 6]> : tensor<2xi32>
  %whole = tosa.concat %fill, %rest {axis = 0 : i32} : (tensor<2xi32>, tensor<2xi32>) -> tensor<4xi32>
  %sum = tosa.add %x, %whole : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %sum : tensor<4xi32>
}
