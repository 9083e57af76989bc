// A CPU rounds these correctly, and its `fma` may round twice, so a Newton step could only do harm.

fn f32_div(a: f32, b: f32) -> f32 {
    return a / b;
}

fn f32_sqrt(a: f32) -> f32 {
    return sqrt(a);
}
