// Averages an image down to half its size, scales it back up, and packs it into 2x2 tiles.
func.func @main(%image: tensor<1x4x4x1xf32>) -> tensor<2x2x2x2xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %small = tosa.avg_pool2d %image, %zero, %zero
      {acc_type = f32, kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>}
      : (tensor<1x4x4x1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2x1xf32>

  %scale = tosa.const_shape {values = dense<[4, 2, 4, 2]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %offset = tosa.const_shape {values = dense<-1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %border = tosa.const_shape {values = dense<1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %smooth = tosa.resize %small, %scale, %offset, %border {mode = BILINEAR}
      : (tensor<1x2x2x1xf32>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x4x4x1xf32>

  %matrix = tensor.collapse_shape %smooth [[0, 1], [2, 3]] : tensor<1x4x4x1xf32> into tensor<4x4xf32>
  %empty = tensor.empty() : tensor<2x2x2x2xf32>
  %tiles = linalg.pack %matrix inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %empty
      : tensor<4x4xf32> -> tensor<2x2x2x2xf32>
  return %tiles : tensor<2x2x2x2xf32>
}
