// A small kernel of each common kind.
!image = tensor<1x8x8x16xf32>
!half = tensor<1x4x4x16xf32>
!matrix = tensor<16x16xf32>
!sparse = tensor<16x16xf32, #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>>

func.func @main(%image: !image, %graph: !sparse) -> !image {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %taps = "tosa.const"() <{values = dense<0.5> : tensor<3x3x16x1xf32>}> : () -> tensor<3x3x16x1xf32>
  %blurred = tosa.depthwise_conv2d %image, %taps, %zero, %zero, %zero
    {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
    : (!image, tensor<3x3x16x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> !image
  %pooled = tosa.max_pool2d %blurred
    {kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (!image) -> !half
  %features = tensor.collapse_shape %pooled [[0, 1, 2], [3]] : !half into !matrix

  %zeros = arith.constant dense<0.0> : !matrix
  %spread = linalg.matmul ins(%graph, %features : !sparse, !matrix) outs(%zeros : !matrix) -> !matrix
  %product = linalg.matmul ins(%spread, %features : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
  %weights = linalg.softmax dimension(1) ins(%product : !matrix) outs(%zeros : !matrix) -> !matrix

  %small = tensor.expand_shape %weights [[0, 1, 2], [3]] output_shape [1, 4, 4, 16] : !matrix into !half
  %scale = tosa.const_shape {values = dense<[4, 2, 4, 2]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %offset = tosa.const_shape {values = dense<-1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %border = tosa.const_shape {values = dense<1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %large = tosa.resize %small, %scale, %offset, %border {mode = BILINEAR}
    : (!half, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> !image
  return %large : !image
}
