// Partial tiles are padded, and the outer axes are permuted.
// input: 3x3xi16=1,2,3,4,5,6,7,8,9
// expect: 2x2x2x2xi16=1,2,4,5,7,8,-1,-1,3,-1,6,-1,9,-1,-1,-1
// dispatches: 1
func.func @main(%a: tensor<3x3xi16>) -> tensor<2x2x2x2xi16> {
  %pad = arith.constant -1 : i16
  %e = tensor.empty() : tensor<2x2x2x2xi16>
  %r = linalg.pack %a padding_value(%pad : i16) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
      inner_tiles = [2, 2] into %e : tensor<3x3xi16> -> tensor<2x2x2x2xi16>
  return %r : tensor<2x2x2x2xi16>
}

// -----
// Unpacking drops the padding. The tile size is an argument, and the op has its older name.
// input: 2x2x2xi8=1,3,2,4,5,0,6,0
// input: index=2
// input: 3x2xi8=0
// expect: 3x2xi8=1,2,3,4,5,6
func.func @main(%a: tensor<?x2x?xi8>, %tile: index, %like: tensor<?x2xi8>) -> tensor<?x2xi8> {
  %r = tensor.unpack %a inner_dims_pos = [0] inner_tiles = [%tile] into %like : tensor<?x2x?xi8> -> tensor<?x2xi8>
  return %r : tensor<?x2xi8>
}

// -----
// A tile of the innermost axis, and a pad-like pack, are views.
// input: 2x4xf32=1,2,3,4,5,6,7,8
// expect: 2x2x2xf32=1,2,3,4,5,6,7,8
// expect: 1x1x2x4xf32=1,2,3,4,5,6,7,8
// dispatches: 0
func.func @main(%a: tensor<2x4xf32>) -> (tensor<2x2x2xf32>, tensor<1x1x2x4xf32>) {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<2x2x2xf32>
  %f = tensor.empty() : tensor<1x1x2x4xf32>
  %r = linalg.pack %a inner_dims_pos = [1] inner_tiles = [2] into %e : tensor<2x4xf32> -> tensor<2x2x2xf32>
  %s = linalg.pack %a padding_value(%zero : f32) inner_dims_pos = [0, 1] inner_tiles = [2, 4] into %f
      : tensor<2x4xf32> -> tensor<1x1x2x4xf32>
  return %r, %s : tensor<2x2x2xf32>, tensor<1x1x2x4xf32>
}

// -----
// A tile of an outer axis is not.
// input: 2x2xf32=1,2,3,4
// expect: 1x2x2xf32=1,3,2,4
// dispatches: 1
func.func @main(%a: tensor<2x2xf32>) -> tensor<1x2x2xf32> {
  %e = tensor.empty() : tensor<1x2x2xf32>
  %r = linalg.pack %a inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<2x2xf32> -> tensor<1x2x2xf32>
  return %r : tensor<1x2x2xf32>
}

// -----
// A pack and its unpack cancel.
// input: 4x2xi32=1,2,3,4,5,6,7,8
// expect: 4x2xi32=1,2,3,4,5,6,7,8
// dispatches: 0
func.func @main(%a: tensor<4x2xi32>) -> tensor<4x2xi32> {
  %e = tensor.empty() : tensor<2x2x2xi32>
  %p = linalg.pack %a inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<4x2xi32> -> tensor<2x2x2xi32>
  %r = linalg.unpack %p inner_dims_pos = [0] inner_tiles = [2] into %a : tensor<2x2x2xi32> -> tensor<4x2xi32>
  return %r : tensor<4x2xi32>
}

// -----
// input: 5xf32=0
// input: 3x2xf32=0
// error: the tiles do not divide the shape [5], so it needs a padding value
func.func @main(%a: tensor<?xf32>, %e: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %r = linalg.pack %a inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<?xf32> -> tensor<?x2xf32>
  return %r : tensor<?x2xf32>
}
