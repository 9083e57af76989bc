// Solves A x = b for a symmetric positive definite A, until the squared residual is below a tolerance or
// the steps run out. Gives x and the number of steps.

!matrix = tensor<?x?xf64, #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>>
!vector = tensor<?xf64>

func.func private @dot(%a: !vector, %b: !vector) -> f64 {
  %zero = arith.constant dense<0.0> : tensor<f64>
  %sum = linalg.dot ins(%a, %b : !vector, !vector) outs(%zero : tensor<f64>) -> tensor<f64>
  %value = tensor.extract %sum[] : tensor<f64>
  return %value : f64
}

// a + scale * b
func.func private @add_scaled(%a: !vector, %scale: f64, %b: !vector) -> !vector {
  %sum = linalg.map ins(%a, %b : !vector, !vector) outs(%a : !vector) (%x: f64, %y: f64, %out: f64) {
    %scaled = arith.mulf %scale, %y : f64
    %next = arith.addf %x, %scaled : f64
    linalg.yield %next : f64
  }
  return %sum : !vector
}

func.func @main(%a: !matrix, %b: !vector, %tolerance: f64, %limit: index) -> (!vector, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %n = tensor.dim %b, %c0 : !vector
  %zeros = tensor.splat %zero[%n] : !vector
  %first = call @dot(%b, %b) : (!vector, !vector) -> f64
  %end:5 = scf.while (%x = %zeros, %r = %b, %p = %b, %rr = %first, %step = %c0)
      : (!vector, !vector, !vector, f64, index) -> (!vector, !vector, !vector, f64, index) {
    %is_far = arith.cmpf ogt, %rr, %tolerance : f64
    %has_steps = arith.cmpi ult, %step, %limit : index
    %goes_on = arith.andi %is_far, %has_steps : i1
    scf.condition(%goes_on) %x, %r, %p, %rr, %step : !vector, !vector, !vector, f64, index
  } do {
  ^bb0(%x: !vector, %r: !vector, %p: !vector, %rr: f64, %step: index):
    %ap = linalg.matvec ins(%a, %p : !matrix, !vector) outs(%zeros : !vector) -> !vector
    %pap = func.call @dot(%p, %ap) : (!vector, !vector) -> f64
    %alpha = arith.divf %rr, %pap : f64
    %back = arith.negf %alpha : f64
    %next_x = func.call @add_scaled(%x, %alpha, %p) : (!vector, f64, !vector) -> !vector
    %next_r = func.call @add_scaled(%r, %back, %ap) : (!vector, f64, !vector) -> !vector
    %next_rr = func.call @dot(%next_r, %next_r) : (!vector, !vector) -> f64
    %beta = arith.divf %next_rr, %rr : f64
    %next_p = func.call @add_scaled(%next_r, %beta, %p) : (!vector, f64, !vector) -> !vector
    %next_step = arith.addi %step, %c1 : index
    scf.yield %next_x, %next_r, %next_p, %next_rr, %next_step : !vector, !vector, !vector, f64, index
  }
  return %end#0, %end#4 : !vector, index
}
