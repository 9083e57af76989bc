@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) place: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) local: u32,
) {
    let group = (place.z * grid.y + place.y) * grid.x + place.x;
