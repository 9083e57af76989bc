// Neighbours load neighbouring elements of a box.
$load
workgroupBarrier();
// Neighbours store neighbouring elements of the same box.
$store
