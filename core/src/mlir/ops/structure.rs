//! The dialects that hold, slice and shape data, and those of control flow.

use super::{CAST, YIELD, dialect};

const MAP: &str = "@map ( %0* ) << [ %0* ] >> attrs r=index";
const DIM: &str = "attrs %0 , %1 : t0 r=index";
const RANK: &str = "%0 : t0 r=index";
const DISPOSE: &str = "%0 : t0";
const ELEMENT: &str = "%0 [ %1* ] : t0 r=element0";
const COLLAPSE: &str = "%0 @reassociation : t0 into r";
const EXPAND: &str = "%0 @reassociation << output_shape mixed1@static_output_shape >> : t0 into r";
const SLICE: &str = "%0 mixed1@static_offsets mixed2@static_sizes mixed3@static_strides : t0 to r";
const ALLOCATE: &str = "( %0* ) << [ %1* ] >> << alignment = word@alignment >> : r";
const ARROW: &str = "%0* : t0 -> r";
const CONSTRAINT: &str = "%0* : t0 r=!shape.witness";
const PREDICATE: &str = "%0* : t0 r=i1";
const ARRAY: &str = "%0 : t0 to r";

dialect! { Affine "affine" {
    Apply "apply" MAP,
    Max "max" MAP,
    Min "min" MAP,
}}

dialect! { Bufferization "bufferization" {
    AllocTensor "alloc_tensor" "( %0* ) << copy ( %1 ) >> << size_hint = %2 >> : r",
    Clone "clone" CAST,
    DeallocTensor "dealloc_tensor" DISPOSE,
    MaterializeInDestination "materialize_in_destination" "%0 in #flags %1 : fn",
    ToBuffer "to_buffer" "%0 #flags : #buffer_types",
    ToTensor "to_tensor" "%0 #flags : t0 #tensor_of_buffer",
}}

dialect! { Cf "cf" {
    Assert "assert" "%0 , @msg attrs",
}}

dialect! { Func "func" {
    Call "call" "@callee ( %0* ) : fn",
    Func "func" "#function",
    Return "return" YIELD,
}}

dialect! { MemRef "memref" {
    Alloc "alloc" ALLOCATE,
    Alloca "alloca" ALLOCATE,
    Cast "cast" CAST,
    CollapseShape "collapse_shape" COLLAPSE,
    Copy "copy" "%0 , %1 : t0 to t1",
    Dealloc "dealloc" DISPOSE,
    Dim "dim" DIM,
    ExpandShape "expand_shape" EXPAND,
    GetGlobal "get_global" "@name : r attrs",
    Global "global" "#global",
    Load "load" ELEMENT,
    Rank "rank" RANK,
    Reshape "reshape" "%0 ( %1 ) : fn",
    Store "store" "%0 , %1 [ %2* ] : t1",
    Subview "subview" SLICE,
}}

dialect! { Scf "scf" {
    Condition "condition" "( %0 ) attrs %1* << : t1 >>",
    ExecuteRegion "execute_region" "r*? #flags region attrs",
    For "for" "#for attrs",
    Forall "forall" "#forall attrs",
    If "if" "%0 r*? region #else attrs",
    InParallel "forall.in_parallel" "region attrs",
    While "while" "#while do region << attributes attrs >>",
    Yield "yield" YIELD,
}}

dialect! { Shape "shape" {
    Add "add" ARROW,
    Any "any" ARROW,
    Broadcast "broadcast" ARROW,
    Concat "concat" ARROW,
    Dim "dim" ARROW,
    Div "div" ARROW,
    GetExtent "get_extent" ARROW,
    Max "max" ARROW,
    Min "min" ARROW,
    Mul "mul" ARROW,
    NumElements "num_elements" ARROW,
    Rank "rank" ARROW,
    ShapeOf "shape_of" ARROW,
    ToExtentTensor "to_extent_tensor" ARROW,
    ValueAsShape "value_as_shape" ARROW,
    Assuming "assuming" "%0 r*? region attrs",
    AssumingAll "assuming_all" "%0* attrs r=!shape.witness",
    AssumingYield "assuming_yield" YIELD,
    Yield "yield" YIELD,
    ConstShape "const_shape" "attrs @shape : r",
    ConstSize "const_size" "@value attrs r=!shape.size",
    ConstWitness "const_witness" "@passing attrs r=!shape.witness",
    CstrBroadcastable "cstr_broadcastable" CONSTRAINT,
    CstrEq "cstr_eq" CONSTRAINT,
    CstrRequire "cstr_require" "%0 , @msg attrs r=!shape.witness",
    FromExtentTensor "from_extent_tensor" "%0 : t0 r=!shape.shape",
    FromExtents "from_extents" "%0* : t0 r=!shape.shape",
    IndexToSize "index_to_size" "%0 attrs r=!shape.size",
    IsBroadcastable "is_broadcastable" PREDICATE,
    ShapeEq "shape_eq" PREDICATE,
    Meet "meet" "%0 , %0 << , error = @error >> : t0 -> r",
    Reduce "reduce" "( %0 << , %1* >> ) : t0 r*? region attrs",
    SizeToIndex "size_to_index" RANK,
    DebugPrint "debug_print" "( %0* ) : fn",
    SplitAt "split_at" "( %0* ) : fn",
    ValueOf "value_of" "%0 : r",
    WithShape "with_shape" "%0* : t0 r=!shape.value_shape",
}}

dialect! { SparseTensor "sparse_tensor" {
    Assemble "assemble" "( %0* ) , %1 : ( t0 ) , t1 to r",
    Binary "binary" "%0* : t0 to r overlap = region left = #left_case right = #right_case",
    Concatenate "concatenate" "%0* : t0 to r",
    Convert "convert" CAST,
    New "new" CAST,
    ReinterpretMap "reinterpret_map" CAST,
    Coordinates "coordinates" ARRAY,
    CoordinatesBuffer "coordinates_buffer" ARRAY,
    Positions "positions" ARRAY,
    Values "values" ARRAY,
    Disassemble "disassemble" "%0 : t0 out_lvls ( %1* : t1 ) out_vals ( %2 : t2 ) -> r* , r , r* , r",
    Foreach "foreach" "in %0 << init ( %1* ) >> : t0 << , t1 >> r*? do region",
    HasRuntimeLibrary "has_runtime_library" "attrs r=i1",
    Load "load" "%0 #flags : t0 r=0",
    Lvl "lvl" DIM,
    NumberOfEntries "number_of_entries" RANK,
    Print "print" DISPOSE,
    Reduce "reduce" "%0* : all r=0 region",
    ReorderCoo "reorder_coo" "word@algorithm %0 : t0 to r",
    Select "select" "%0 : t0 r=0 region",
    Unary "unary" "%0 : t0 to r present = region absent = region",
    Yield "yield" YIELD,
}}

dialect! { Tensor "tensor" {
    Bitcast "bitcast" CAST,
    Cast "cast" CAST,
    CollapseShape "collapse_shape" COLLAPSE,
    Concat "concat" "dim ( @dim ) %0* : fn",
    Dim "dim" DIM,
    Empty "empty" "( %0* ) : r",
    ExpandShape "expand_shape" EXPAND,
    Extract "extract" ELEMENT,
    ExtractSlice "extract_slice" SLICE,
    FromElements "from_elements" "%0* : r",
    Gather "gather" "%0 [ %1 ] gather_dims ( @gather_dims ) #flags : fn",
    Generate "generate" "%0* region : r",
    Insert "insert" "%0 into %1 [ %2* ] : t1 r=1",
    InsertSlice "insert_slice" "%0 into %1 mixed2@static_offsets mixed3@static_sizes mixed4@static_strides : t0 into t1 r=1",
    Pad "pad" "%0 #flags low mixed1@static_low high mixed2@static_high region : t0 to r",
    ParallelInsertSlice "parallel_insert_slice" "%0 into %1 mixed2@static_offsets mixed3@static_sizes mixed4@static_strides : t0 into t1",
    Rank "rank" RANK,
    Reshape "reshape" "%0 ( %1 ) : fn",
    Scatter "scatter" "%0 into %1 [ %2 ] scatter_dims ( @scatter_dims ) #flags : fn",
    Splat "splat" "%0 << [ %1* ] >> : r",
    Yield "yield" YIELD,
}}

dialect! { Vector "vector" {
    Bitcast "bitcast" CAST,
    Print "print" "%0* << : t0 >> << str @stringLiteral >> << punctuation < word@punctuation > >> attrs",
    TransferRead "transfer_read" "%0 [ %1* ] , %2 : t0 , r",
}}
