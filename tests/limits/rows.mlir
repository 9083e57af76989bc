// A function for each kind of kernel. The test puts in a number of rows, each of about 4 KiB.

#csr = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#csc = #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>
#same = affine_map<(i, j) -> (i, j)>
!matrix = tensor<ROWSx1024xf32>
!column = tensor<ROWSxf32>
!images = tensor<ROWSx16x16x4xf32>
// One element in five is zero.
!sparse = tensor<ROWSx1280xf32, #csr>

func.func @elementwise(%a: !matrix, %b: !matrix, %c: !matrix, %d: !matrix) -> !matrix {
  %ab = arith.mulf %a, %b : !matrix
  %cd = arith.mulf %c, %d : !matrix
  %r = arith.addf %ab, %cd : !matrix
  return %r : !matrix
}

func.func @transpose(%a: !matrix, %into: tensor<1024xROWSxf32>) -> tensor<1024xROWSxf32> {
  %r = linalg.transpose ins(%a : !matrix) outs(%into : tensor<1024xROWSxf32>) permutation = [1, 0]
  return %r : tensor<1024xROWSxf32>
}

func.func @pack_bytes(%a: tensor<ROWSx4097xi8>, %into: tensor<1366xROWSx3xi8>) -> tensor<1366xROWSx3xi8> {
  %pad = arith.constant 7 : i8
  %r = linalg.pack %a padding_value(%pad : i8) outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [3]
      into %into : tensor<ROWSx4097xi8> -> tensor<1366xROWSx3xi8>
  return %r : tensor<1366xROWSx3xi8>
}

func.func @gather(%table: !matrix, %shifts: tensor<ROWSx8xi32>, %into: tensor<ROWSx8xf32>) -> tensor<ROWSx8xf32> {
  %zero = arith.constant 0 : index
  %rows = tensor.dim %table, %zero : !matrix
  %r = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%shifts : tensor<ROWSx8xi32>) outs(%into : tensor<ROWSx8xf32>) {
    ^bb0(%shift: i32, %old: f32):
      %i = linalg.index 0 : index
      %j = linalg.index 1 : index
      %far = arith.index_castui %shift : i32 to index
      %moved = arith.addi %i, %far : index
      %row = arith.remui %moved, %rows : index
      %element = tensor.extract %table[%row, %j] : !matrix
      linalg.yield %element : f32
  } -> tensor<ROWSx8xf32>
  return %r : tensor<ROWSx8xf32>
}

func.func @sum_rows(%a: !matrix, %start: !column) -> !column {
  %r = linalg.reduce { arith.addf } ins(%a : !matrix) outs(%start : !column) dimensions = [1]
  return %r : !column
}

func.func @sum_columns(%a: !matrix, %start: tensor<1024xf32>) -> tensor<1024xf32> {
  %r = linalg.reduce { arith.addf } ins(%a : !matrix) outs(%start : tensor<1024xf32>) dimensions = [0]
  return %r : tensor<1024xf32>
}

func.func @ordered_fold(%a: !matrix, %start: tensor<1024xf32>) -> tensor<1024xf32> {
  %r = linalg.reduce ins(%a : !matrix) outs(%start : tensor<1024xf32>) dimensions = [0]
    (%term: f32, %so_far: f32) {
      %next = arith.subf %term, %so_far : f32
      linalg.yield %next : f32
    }
  return %r : tensor<1024xf32>
}

func.func @softmax(%a: !matrix) -> !matrix {
  %r = linalg.softmax dimension(1) ins(%a : !matrix) outs(%a : !matrix) -> !matrix
  return %r : !matrix
}

func.func @pool(%a: !images, %start: tensor<ROWSx7x7x4xf32>) -> tensor<ROWSx7x7x4xf32> {
  %window = tensor.empty() : tensor<3x3xf32>
  %r = linalg.pooling_nhwc_sum {strides = dense<2> : tensor<2xi64>} ins(%a, %window : !images, tensor<3x3xf32>)
      outs(%start : tensor<ROWSx7x7x4xf32>) -> tensor<ROWSx7x7x4xf32>
  return %r : tensor<ROWSx7x7x4xf32>
}

func.func @convolution(%a: !images, %filters: tensor<2x2x4x4xf32>, %start: tensor<ROWSx8x8x4xf32>)
    -> tensor<ROWSx8x8x4xf32> {
  %r = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
      ins(%a, %filters : !images, tensor<2x2x4x4xf32>) outs(%start : tensor<ROWSx8x8x4xf32>) -> tensor<ROWSx8x8x4xf32>
  return %r : tensor<ROWSx8x8x4xf32>
}

func.func @matmul(%a: !matrix, %b: tensor<1024x4xf32>, %start: tensor<ROWSx4xf32>) -> tensor<ROWSx4xf32> {
  %r = linalg.matmul ins(%a, %b : !matrix, tensor<1024x4xf32>) outs(%start : tensor<ROWSx4xf32>) -> tensor<ROWSx4xf32>
  return %r : tensor<ROWSx4xf32>
}

func.func @tosa_resize(%a: !images) -> tensor<ROWSx8x8x4xf32> {
  %r = tosa.resize %a {mode = "BILINEAR", scale = array<i64: 2, 4, 2, 4>, offset = array<i64: 1, 1>,
      border = array<i64: -1, -1>} : (!images) -> tensor<ROWSx8x8x4xf32>
  return %r : tensor<ROWSx8x8x4xf32>
}

func.func @tosa_argmax(%a: !matrix) -> tensor<1024xi32> {
  %r = tosa.argmax %a {axis = 0 : i32} : (!matrix) -> tensor<1024xi32>
  return %r : tensor<1024xi32>
}

func.func @spmv(%a: !sparse, %x: tensor<1280xf32>, %start: !column) -> !column {
  %r = linalg.matvec ins(%a, %x : !sparse, tensor<1280xf32>) outs(%start : !column) -> !column
  return %r : !column
}

func.func @spmm(%a: !sparse, %b: tensor<1280x4xf32>, %start: tensor<ROWSx4xf32>) -> tensor<ROWSx4xf32> {
  %r = linalg.matmul ins(%a, %b : !sparse, tensor<1280x4xf32>) outs(%start : tensor<ROWSx4xf32>) -> tensor<ROWSx4xf32>
  return %r : tensor<ROWSx4xf32>
}

func.func @spmv_transposed(%x: !column, %a: !sparse, %start: tensor<1280xf32>) -> tensor<1280xf32> {
  %r = linalg.vecmat ins(%x, %a : !column, !sparse) outs(%start : tensor<1280xf32>) -> tensor<1280xf32>
  return %r : tensor<1280xf32>
}

func.func @sparse_from_dense(%a: tensor<ROWSx1280xf32>) -> tensor<ROWSx1280xf32, #csc> {
  %r = sparse_tensor.convert %a : tensor<ROWSx1280xf32> to tensor<ROWSx1280xf32, #csc>
  return %r : tensor<ROWSx1280xf32, #csc>
}

func.func @sparse_to_dense(%a: !sparse) -> tensor<ROWSx1280xf32> {
  %r = sparse_tensor.convert %a : !sparse to tensor<ROWSx1280xf32>
  return %r : tensor<ROWSx1280xf32>
}

func.func @sparse_add(%a: !sparse, %b: !sparse) -> !sparse {
  %r = arith.addf %a, %b : !sparse
  return %r : !sparse
}

func.func @spgemm(%a: !sparse, %b: tensor<1280x1xf32, #csr>, %start: tensor<ROWSx1xf32, #csr>)
    -> tensor<ROWSx1xf32, #csr> {
  %r = linalg.matmul ins(%a, %b : !sparse, tensor<1280x1xf32, #csr>) outs(%start : tensor<ROWSx1xf32, #csr>)
      -> tensor<ROWSx1xf32, #csr>
  return %r : tensor<ROWSx1xf32, #csr>
}
