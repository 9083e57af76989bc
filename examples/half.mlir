// Halves a photograph of any size: tensel run half.mlir --input photo.jpg --output half.png
!image = tensor<1x?x?x3xf32>

func.func @main(%photo: !image) -> !image {
  // TOSA wants the steps to cover the image exactly, so an odd last row or column is dropped.
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %height = tensor.dim %photo, %c1 : !image
  %width = tensor.dim %photo, %c2 : !image
  %rows = affine.apply affine_map<(n) -> (n floordiv 2 * 2)>(%height)
  %columns = affine.apply affine_map<(n) -> (n floordiv 2 * 2)>(%width)
  %even = tensor.extract_slice %photo[0, 0, 0, 0] [1, %rows, %columns, 3] [1, 1, 1, 1] : !image to !image

  %scale = tosa.const_shape {values = dense<[2, 4, 2, 4]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %offset = tosa.const_shape {values = dense<1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %border = tosa.const_shape {values = dense<-1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %half = tosa.resize %even, %scale, %offset, %border {mode = BILINEAR}
      : (!image, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> !image
  return %half : !image
}
