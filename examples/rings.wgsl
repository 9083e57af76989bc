// Three rings of light. The instance's number is the frame's, and turns them.

struct Corner {
    @builtin(position) position: vec4<f32>,
    @location(0) @interpolate(flat) frame: u32,
}

@vertex
fn cover(@builtin(vertex_index) corner: u32, @builtin(instance_index) frame: u32) -> Corner {
    return Corner(vec4(f32(corner / 2u) * 4.0 - 1.0, f32(corner % 2u) * 4.0 - 1.0, 0.0, 1.0), frame);
}

@fragment
fn shade(pixel: Corner) -> @location(0) vec4<f32> {
    let angles = f32(pixel.frame) * 0.1 + vec3(0.0, 2.094, 4.189);
    let x = pixel.position.x - 180.0 - 45.0 * cos(angles);
    let y = pixel.position.y - 120.0 - 45.0 * sin(angles);
    let off_ring = abs(sqrt(x * x + y * y) - 55.0);
    return vec4(6.0 * saturate(2.0 - off_ring), 1.0);
}
