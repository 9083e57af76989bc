// PageRank, with a damping of 0.85. Entry (i, j) of the matrix is the weight of the link from i to j.
// The rank of a page with no links is spread over all pages.
//
//   tensel run examples/pagerank.mlir --input examples/links.mtx --input index=50

// Stored by columns, so that the links into a page are next to each other.
!links = tensor<?x?xf32, #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>>
!vector = tensor<?xf32>

func.func @main(%links: !links, %steps: index) -> !vector {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %damping = arith.constant 0.85 : f32
  %no_sum = arith.constant dense<0.0> : tensor<f32>
  %n = tensor.dim %links, %c0 : !links
  %n64 = arith.index_cast %n : index to i64
  %pages = arith.sitofp %n64 : i64 to f32
  %even = arith.divf %one, %pages : f32
  %zeros = tensor.splat %zero[%n] : !vector
  %start = tensor.splat %even[%n] : !vector
  %outgoing = linalg.reduce { arith.addf } ins(%links : !links) outs(%zeros : !vector) dimensions = [1]

  %ranks = scf.for %step = %c0 to %steps step %c1 iter_args(%rank = %start) -> !vector {
    %shares = linalg.map ins(%rank, %outgoing : !vector, !vector) outs(%zeros : !vector) (%r: f32, %weight: f32, %out: f32) {
      %has_links = arith.cmpf one, %weight, %zero : f32
      %damped = arith.mulf %r, %damping : f32
      %share = arith.divf %damped, %weight : f32
      %given = arith.select %has_links, %share, %zero : f32
      linalg.yield %given : f32
    }
    %received = linalg.vecmat ins(%shares, %links : !vector, !links) outs(%zeros : !vector) -> !vector
    %sum = linalg.reduce { arith.addf } ins(%received : !vector) outs(%no_sum : tensor<f32>) dimensions = [0]
    %followed = tensor.extract %sum[] : tensor<f32>
    %rest = arith.subf %one, %followed : f32
    %each = arith.mulf %rest, %even : f32
    %spread = tensor.splat %each[%n] : !vector
    %next = arith.addf %received, %spread : !vector
    scf.yield %next : !vector
  }
  return %ranks : !vector
}
