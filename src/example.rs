//! What the examples in the API's documentation share.

/// A doctest with a hidden start: `runtime`, a `program` whose function `double` doubles a vector of `i32`,
/// and `inputs` for it. `async` runs the lines in a future, `wgpu` adds a `device` and a `queue`, and
/// `prepared` also loads `double` there and adds two buffers. `files` adds the `path` of a new `.npy`.
macro_rules! example {
    (async $lines:literal) => {
        crate::example!("# pollster::block_on(async {\n", $lines, "\n# Ok::<(), Error>(()) })?;")
    };
    (files $lines:literal) => {
        crate::example!("# let folder = tempfile::tempdir()?;\n# let path = folder.path().join(\"numbers.npy\");\n", $lines)
    };
    (prepared $lines:literal) => {
        crate::example!(
            wgpu "# let double = Runtime::from_wgpu(device.clone(), queue.clone()).load(&program, None)?;\n",
            "# let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;\n",
            "# let [input, output] = [(); 2].map(|()| device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false }));\n",
            $lines
        )
    };
    (wgpu $($lines:literal),+) => {
        crate::example!(
            "# let Ok(adapter) = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default())) else { return Ok(()) };\n",
            "# let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;\n",
            $($lines),+
        )
    };
    ($($lines:literal),+) => {
        concat!(
            "```\n",
            "# use tensel::*;\n",
            "# let program = Program::parse(\"double.mlir\", \"func.func @double(%x: tensor<?xi32>) -> tensor<?xi32> { ",
            "%y = arith.addi %x, %x : tensor<?xi32> return %y : tensor<?xi32> }\")?;\n",
            "# let runtime = Runtime::new(&Device::Reference)?;\n",
            "# let double = runtime.load(&program, None)?;\n",
            "# let inputs = [HostValue::from(Tensor::new([3], &[1, 2, 3])?)];\n",
            $($lines,)+
            "\n# Ok::<(), Box<dyn std::error::Error>>(())\n",
            "```"
        )
    };
}
pub(crate) use example;
