// An average leaves the padding out of its count, and rounds halves up.
// input: 1x2x2x1xi8=1,2,3,5
// expect: 1x2x3x1xi8=1,2,2,2,3,4
func.func @main(%a: tensor<1x2x2x1xi8>) -> tensor<1x2x3x1xi8> {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %r = tosa.avg_pool2d %a, %zero, %zero {acc_type = i32, kernel = array<i64: 2, 2>, stride = array<i64: 1, 1>,
      pad = array<i64: 1, 0, 1, 1>} : (tensor<1x2x2x1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x3x1xi8>
  return %r : tensor<1x2x3x1xi8>
}

// -----
// Both NaN modes, in MLIR 24's spelling.
// input: 1x1x4x1xf32=nan,1,nan,nan
// expect: 1x1x2x1xf32=nan,nan
// expect: 1x1x2x1xf32=1,nan
func.func @main(%a: tensor<1x1x4x1xf32>) -> (tensor<1x1x2x1xf32>, tensor<1x1x2x1xf32>) {
  %r = tosa.max_pool2d %a kernel([1, 2]) stride([1, 2]) pad([0, 0, 0, 0]) : (tensor<1x1x4x1xf32>) -> tensor<1x1x2x1xf32>
  %s = tosa.max_pool2d %a kernel([1, 2]) stride([1, 2]) pad([0, 0, 0, 0]) nan_mode<IGNORE>
      : (tensor<1x1x4x1xf32>) -> tensor<1x1x2x1xf32>
  return %r, %s : tensor<1x1x2x1xf32>, tensor<1x1x2x1xf32>
}

// -----
// An integer bilinear resize stays scaled by both numerators, and clamps a negative offset to the edge.
// This is the spelling before TOSA 1.0.
// input: 1x1x2x1xi8=10,20
// expect: 1x1x4x1xi32=40,50,70,80
func.func @main(%a: tensor<1x1x2x1xi8>) -> tensor<1x1x4x1xi32> {
  %r = tosa.resize %a {mode = "BILINEAR", scale = array<i64: 1, 1, 4, 2>, offset = array<i64: 0, -1>,
      border = array<i64: 0, 1>} : (tensor<1x1x2x1xi8>) -> tensor<1x1x4x1xi32>
  return %r : tensor<1x1x4x1xi32>
}

// -----
// An exporter's convolution: transposes, an unfolded batch norm, a residual add and a ReLU are one kernel.
// input: 1x2x1x2xf32=1,2,3,4
// expect: 1x2x1x2xf32=2,3.5,0,0
// within: 1e-5
// dispatches: 1
!nchw = tensor<1x2x1x2xf32>
!nhwc = tensor<1x1x2x2xf32>
!each = tensor<1x2x1x1xf32>
func.func @main(%a: !nchw) -> !nchw {
  %weights = "tosa.const"() <{values = dense<[[[[1.0, 0.0]]], [[[0.0, -2.0]]]]> : tensor<2x1x1x2xf32>}> : () -> tensor<2x1x1x2xf32>
  %bias = "tosa.const"() <{values = dense<[2.0, 1.0]> : tensor<2xf32>}> : () -> tensor<2xf32>
  %mean = "tosa.const"() <{values = dense<[[[[1.0]], [[2.0]]]]> : !each}> : () -> !each
  %variance = "tosa.const"() <{values = dense<[[[[4.0]], [[1.0]]]]> : !each}> : () -> !each
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %0 = tosa.transpose %a {perms = array<i32: 0, 2, 3, 1>} : (!nchw) -> !nhwc
  %1 = tosa.conv2d %0, %weights, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>,
      pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
      : (!nhwc, tensor<2x1x1x2xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> !nhwc
  %2 = tosa.transpose %1 {perms = array<i32: 0, 3, 1, 2>} : (!nhwc) -> !nchw
  %3 = tosa.sub %2, %mean : (!nchw, !each) -> !nchw
  %4 = tosa.rsqrt %variance : (!each) -> !each
  %5 = tosa.mul %3, %4, %shift : (!nchw, !each, tensor<1xi8>) -> !nchw
  %6 = tosa.add %5, %a : (!nchw, !nchw) -> !nchw
  %7 = tosa.clamp %6 {min_val = 0.0 : f32, max_val = 6.0 : f32} : (!nchw) -> !nchw
  return %7 : !nchw
}

// -----
// Double rounding differs from single rounding only for shifts above 31.
// input: 2xi32=3,-4
// expect: 2xi8=1,-1
// expect: 2xi8=0,0
func.func @main(%a: tensor<2xi32>) -> (tensor<2xi8>, tensor<2xi8>) {
  %r = tosa.rescale %a {multiplier = array<i32: 1073741824>, shift = array<i8: 33>, input_zp = 0 : i32, output_zp = 0 : i32,
      scale32 = true, double_round = true, per_channel = false} : (tensor<2xi32>) -> tensor<2xi8>
  %s = tosa.rescale %a {multiplier = array<i32: 1073741824>, shift = array<i8: 33>, input_zp = 0 : i32, output_zp = 0 : i32,
      scale32 = true, double_round = false, per_channel = false} : (tensor<2xi32>) -> tensor<2xi8>
  return %r, %s : tensor<2xi8>, tensor<2xi8>
}

// -----
// A `?` extent of 1 broadcasts.
// input: 1x2xi32=1,2
// input: 2x2xi32=10,20,30,40
// expect: 2x2xi32=11,22,31,42
func.func @main(%a: tensor<?x2xi32>, %b: tensor<?x2xi32>) -> tensor<?x2xi32> {
  %r = tosa.add %a, %b : (tensor<?x2xi32>, tensor<?x2xi32>) -> tensor<?x2xi32>
  return %r : tensor<?x2xi32>
}

// -----
// input: 1x2x1xf32=1,2
// input: 1x2xi32=0,2
// error: an index is outside the 2 rows
func.func @main(%a: tensor<1x2x1xf32>, %i: tensor<1x2xi32>) -> tensor<1x2x1xf32> {
  %r = tosa.gather %a, %i : (tensor<1x2x1xf32>, tensor<1x2xi32>) -> tensor<1x2x1xf32>
  return %r : tensor<1x2x1xf32>
}

// -----
// error: the type f8E5M2 is not supported
func.func @main(%a: tensor<2xf8E5M2>) -> tensor<2xf32> {
  %r = tosa.cast %a : (tensor<2xf8E5M2>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}

// -----
// error: the op `tosa.custom` is not supported
func.func @main() {
  tosa.custom {operator_name = "x", domain_name = "y", implementation_attrs = ""} : () -> ()
  return
}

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
