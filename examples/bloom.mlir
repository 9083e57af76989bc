// Makes bright things glow: shrinks a frame, spreads its light, enlarges that again and adds it back.
!frame = tensor<1x240x360x4xf32>
!small = tensor<1x30x45x4xf32>
!bytes = tensor<1x240x360x4xi8>
#all = affine_map<(n, y, x, c) -> (n, y, x, c)>

func.func @main(%frame: !frame) -> !bytes {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %small = tosa.avg_pool2d %frame, %zero, %zero
      {acc_type = f32, kernel = array<i64: 8, 8>, stride = array<i64: 8, 8>, pad = array<i64: 0, 0, 0, 0>}
      : (!frame, tensor<1xf32>, tensor<1xf32>) -> !small
  %spread = tosa.avg_pool2d %small, %zero, %zero
      {acc_type = f32, kernel = array<i64: 5, 5>, stride = array<i64: 1, 1>, pad = array<i64: 2, 2, 2, 2>}
      : (!small, tensor<1xf32>, tensor<1xf32>) -> !small

  %scale = tosa.const_shape {values = dense<[16, 2, 16, 2]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %offset = tosa.const_shape {values = dense<-7> : tensor<2xindex>} : () -> !tosa.shape<2>
  %border = tosa.const_shape {values = dense<7> : tensor<2xindex>} : () -> !tosa.shape<2>
  %glow = tosa.resize %spread, %scale, %offset, %border {mode = BILINEAR}
      : (!small, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> !frame

  %empty = tensor.empty() : !bytes
  %bytes = linalg.generic
      {indexing_maps = [#all, #all, #all], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%frame, %glow : !frame, !frame) outs(%empty : !bytes) {
    ^bb0(%direct: f32, %scattered: f32, %unused: i8):
      %white = arith.constant 255.0 : f32
      %light = arith.addf %direct, %scattered : f32
      %level = arith.mulf %light, %white : f32
      %clipped = arith.minimumf %level, %white : f32
      %byte = arith.fptoui %clipped : f32 to i8
      linalg.yield %byte : i8
  } -> !bytes
  return %bytes : !bytes
}
