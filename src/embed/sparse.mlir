// Checks of the sparse arrays in an application's buffers, which the host never sees.

#each = affine_map<(i) -> (i)>
#all = affine_map<(i) -> ()>
#one = affine_map<() -> ()>

// Kernels walk positions unchecked, so malformed ones become those of one last range with every entry.
func.func @positions(%given: tensor<?xi32>, %entries: i32) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %none = arith.constant dense<0> : tensor<i32>
  %len = tensor.dim %given, %c0 : tensor<?xi32>
  %last = arith.subi %len, %c1 : index
  %faults = linalg.generic {indexing_maps = [#each, #all], iterator_types = ["reduction"]}
      ins(%given : tensor<?xi32>) outs(%none : tensor<i32>) {
    ^bb0(%position: i32, %so_far: i32):
      %i = linalg.index 0 : index
      %next = arith.addi %i, %c1 : index
      %inside = arith.minui %next, %last : index
      %following = tensor.extract %given[%inside] : tensor<?xi32>
      %is_first = arith.cmpi eq, %i, %c0 : index
      %is_last = arith.cmpi eq, %i, %last : index
      %least = arith.select %is_last, %entries, %zero : i32
      %bound = arith.select %is_last, %entries, %following : i32
      %most = arith.select %is_first, %zero, %bound : i32
      %is_low = arith.cmpi ult, %position, %least : i32
      %is_high = arith.cmpi ugt, %position, %most : i32
      %is_fault = arith.ori %is_low, %is_high : i1
      %fault = arith.extui %is_fault : i1 to i32
      %any = arith.ori %so_far, %fault : i32
      linalg.yield %any : i32
  } -> tensor<i32>
  %room = tensor.empty(%len) : tensor<?xi32>
  %checked = linalg.generic {indexing_maps = [#each, #all, #each], iterator_types = ["parallel"]}
      ins(%given, %faults : tensor<?xi32>, tensor<i32>) outs(%room : tensor<?xi32>) {
    ^bb0(%position: i32, %any: i32, %unused: i32):
      %is_sound = arith.cmpi eq, %any, %zero : i32
      cf.assert %is_sound, "its positions do not rise from 0 to its number of coordinates"
      %i = linalg.index 0 : index
      %is_last = arith.cmpi eq, %i, %last : index
      %harmless = arith.select %is_last, %entries, %zero : i32
      %kept = arith.select %is_sound, %position, %harmless : i32
      linalg.yield %kept : i32
  } -> tensor<?xi32>
  return %checked : tensor<?xi32>
}

// Kernels clamp coordinates, so these only need reporting.
func.func @coordinates(%given: tensor<?xi32>, %size: i32) -> tensor<i32> {
  %none = arith.constant dense<0> : tensor<i32>
  %greatest = linalg.reduce { arith.maxui } ins(%given : tensor<?xi32>) outs(%none : tensor<i32>) dimensions = [0]
  %checked = linalg.generic {indexing_maps = [#one], iterator_types = []} outs(%greatest : tensor<i32>) {
    ^bb0(%coordinate: i32):
      %is_inside = arith.cmpi ult, %coordinate, %size : i32
      cf.assert %is_inside, "a coordinate is outside its shape"
      linalg.yield %coordinate : i32
  } -> tensor<i32>
  return %checked : tensor<i32>
}
