// Loops with more trips than one invocation may make, and more batches than one axis has workgroups.

#csr = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>

func.func @sum(%a: tensor<20000000xf32>, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.addf } ins(%a : tensor<20000000xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}

func.func @softmax(%a: tensor<2x300001xf32>) -> tensor<2x300001xf32> {
  %r = linalg.softmax dimension(1) ins(%a : tensor<2x300001xf32>) outs(%a : tensor<2x300001xf32>) -> tensor<2x300001xf32>
  return %r : tensor<2x300001xf32>
}

func.func @matmul(%a: tensor<3x300000xf32>, %b: tensor<300000x5xf32>, %start: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<3x300000xf32>, tensor<300000x5xf32>) outs(%start : tensor<3x5xf32>)
      -> tensor<3x5xf32>
  return %r : tensor<3x5xf32>
}

func.func @matmul_bytes(%a: tensor<3x300000xi8>, %b: tensor<300000x5xi8>, %start: tensor<3x5xi32>) -> tensor<3x5xi32> {
  %r = linalg.matmul ins(%a, %b : tensor<3x300000xi8>, tensor<300000x5xi8>) outs(%start : tensor<3x5xi32>)
      -> tensor<3x5xi32>
  return %r : tensor<3x5xi32>
}

func.func @pool(%a: tensor<1x402x401x3xf32>) -> tensor<1x4x3x3xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %r = tosa.avg_pool2d %a, %zero, %zero {acc_type = f32, kernel = array<i64: 400, 400>, stride = array<i64: 1, 1>,
      pad = array<i64: 1, 0, 0, 1>} : (tensor<1x402x401x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x3x3xf32>
  return %r : tensor<1x4x3x3xf32>
}

func.func @convolution(%a: tensor<1x401x401x2xf32>, %filters: tensor<400x400x2x3xf32>, %start: tensor<1x2x2x3xf32>)
    -> tensor<1x2x2x3xf32> {
  %r = linalg.conv_2d_nhwc_hwcf ins(%a, %filters : tensor<1x401x401x2xf32>, tensor<400x400x2x3xf32>)
      outs(%start : tensor<1x2x2x3xf32>) -> tensor<1x2x2x3xf32>
  return %r : tensor<1x2x2x3xf32>
}

func.func @spmv(%a: tensor<3x300000xf32, #csr>, %x: tensor<300000xf32>, %start: tensor<3xf32>) -> tensor<3xf32> {
  %r = linalg.matvec ins(%a, %x : tensor<3x300000xf32, #csr>, tensor<300000xf32>) outs(%start : tensor<3xf32>)
      -> tensor<3xf32>
  return %r : tensor<3xf32>
}

func.func @sparse_add(%a: tensor<1x300000xf32, #csr>, %b: tensor<1x300000xf32, #csr>) -> tensor<1x300000xf32, #csr> {
  %r = arith.addf %a, %b : tensor<1x300000xf32, #csr>
  return %r : tensor<1x300000xf32, #csr>
}

!batches = tensor<70000x2x2xf32>
func.func @batches(%a: !batches, %b: !batches, %start: !batches) -> !batches {
  %r = linalg.batch_matmul ins(%a, %b : !batches, !batches) outs(%start : !batches) -> !batches
  return %r : !batches
}
