//! Writes ResNet-18 as TOSA from its PyTorch weights, so that the example needs no exporter.
//!
//! The weights' transposes and the batch norms are written out plainly: tensel folds them as it loads.

use std::error::Error;

use safetensors::SafeTensors;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Clone)]
struct Value {
    name: String,
    shape: Vec<usize>,
}

fn type_of(shape: &[usize]) -> String {
    format!("tensor<{}f32>", shape.iter().map(|extent| format!("{extent}x")).collect::<String>())
}

struct Writer<'a> {
    weights: SafeTensors<'a>,
    lines: Vec<String>,
}

impl Writer<'_> {
    fn define(&mut self, shape: &[usize], text: String) -> Value {
        let name = format!("%{}", self.lines.len());
        self.lines.push(format!("{name} = {text}"));
        Value { name, shape: shape.into() }
    }

    fn constant(&mut self, shape: &[usize], elements: &str) -> Value {
        self.define(shape, format!("arith.constant dense<{elements}> : {}", type_of(shape)))
    }

    /// The tensor called `key`, as `shape` or else with its own.
    fn weight(&mut self, key: &str, shape: Option<&[usize]>) -> Result<Value> {
        let tensor = self.weights.tensor(key)?;
        Ok(self.constant(
            shape.unwrap_or(tensor.shape()),
            &format!("\"0x{}\"", const_hex::encode(tensor.data())),
        ))
    }

    fn tosa(&mut self, op: &str, operands: &[&Value], attributes: &str, shape: &[usize]) -> Value {
        let (mut names, mut types): (Vec<_>, Vec<_>) =
            operands.iter().map(|value| (&*value.name, type_of(&value.shape))).unzip();
        if op == "mul" {
            names.push("%no_shift");
            types.push("tensor<1xi8>".into());
        }
        let (names, types) = (names.join(", "), types.join(", "));
        self.define(shape, format!("tosa.{op} {names} {{{attributes}}} : ({types}) -> {}", type_of(shape)))
    }

    fn binary(&mut self, op: &str, a: &Value, b: &Value) -> Value {
        self.tosa(op, &[a, b], "", &a.shape)
    }

    fn relu(&mut self, x: &Value) -> Value {
        self.tosa("clamp", &[x], "min_val = 0.0 : f32, max_val = 3.4e38 : f32", &x.shape)
    }

    /// Slides `filters` over `x`, which is padded by half a window.
    fn convolve(&mut self, x: &Value, [filters, bias]: [&Value; 2], stride: usize) -> Value {
        let (zero, pad, side) = (self.constant(&[1], "0.0"), filters.shape[1] / 2, x.shape[1] / stride);
        // TOSA wants the strides to cover the padded image exactly, and has no negative padding.
        let (far_pad, side_or_more) = if pad + 1 < stride { (1, side + 1) } else { (pad + 1 - stride, side) };
        let attributes = format!(
            "acc_type = f32, stride = array<i64: {stride}, {stride}>, dilation = array<i64: 1, 1>, \
             pad = array<i64: {pad}, {far_pad}, {pad}, {far_pad}>"
        );
        let shape = |side| [1, side, side, filters.shape[0]];
        let y = self.tosa("conv2d", &[x, filters, bias, &zero, &zero], &attributes, &shape(side_or_more));
        let (from, to) = (type_of(&y.shape), type_of(&shape(side)));
        self.define(
            &shape(side),
            format!(
                "tensor.extract_slice {}[0, 0, 0, 0] {:?} [1, 1, 1, 1] : {from} to {to}",
                y.name,
                shape(side)
            ),
        )
    }

    fn normalized_convolution(
        &mut self,
        x: &Value,
        [convolution, norm]: [&str; 2],
        stride: usize,
    ) -> Result<Value> {
        let stored = self.weight(&format!("{convolution}.weight"), None)?;
        let filters = self.tosa(
            "transpose",
            &[&stored],
            "perms = array<i32: 0, 2, 3, 1>",
            &[0, 2, 3, 1].map(|axis| stored.shape[axis]),
        );
        let (no_bias, row) = (self.constant(&[1], "0.0"), [1, 1, 1, filters.shape[0]]);
        let y = self.convolve(x, [&filters, &no_bias], stride);

        let [mean, variance, gain, bias] = ["running_mean", "running_var", "weight", "bias"]
            .map(|part| self.weight(&format!("{norm}.{part}"), Some(&row)));
        let epsilon = self.constant(&row, "1.0e-5");
        let variance = self.binary("add", &variance?, &epsilon);
        let scale = self.tosa("rsqrt", &[&variance], "", &row);
        let steps = [("sub", mean?), ("mul", scale), ("mul", gain?), ("add", bias?)];
        Ok(steps.iter().fold(y, |y, (op, operand)| self.binary(op, &y, operand)))
    }

    fn block(&mut self, x: &Value, name: &str, stride: usize) -> Result<Value> {
        let mut layer = |x: &Value, [convolution, norm]: [&str; 2], stride, is_rectified: bool| {
            let y = self.normalized_convolution(
                x,
                [&format!("{name}.{convolution}"), &format!("{name}.{norm}")],
                stride,
            )?;
            Result::Ok(if is_rectified { self.relu(&y) } else { y })
        };
        let y = layer(x, ["conv1", "bn1"], stride, true)?;
        let y = layer(&y, ["conv2", "bn2"], 1, false)?;
        let shortcut =
            if stride > 1 { layer(x, ["downsample.0", "downsample.1"], stride, false)? } else { x.clone() };
        let sum = self.binary("add", &y, &shortcut);
        Ok(self.relu(&sum))
    }
}

/// A function from an RGB image of `1x224x224x3`, between 0 and 1, to `1x1x1x1000` scores.
pub fn program(safetensors: &[u8]) -> Result<String> {
    let mut writer = Writer { weights: SafeTensors::deserialize(safetensors)?, lines: Vec::new() };
    let image = Value { name: "%image".into(), shape: vec![1, 224, 224, 3] };
    let mean = writer.constant(&[1, 1, 1, 3], "[[[[0.485, 0.456, 0.406]]]]");
    let deviation = writer.constant(&[1, 1, 1, 3], "[[[[0.229, 0.224, 0.225]]]]");
    let (centred, scale) =
        (writer.binary("sub", &image, &mean), writer.tosa("reciprocal", &[&deviation], "", &[1, 1, 1, 3]));
    let mut x = writer.binary("mul", &centred, &scale);

    x = writer.normalized_convolution(&x, ["conv1", "bn1"], 2)?;
    x = writer.relu(&x);
    let window = "kernel = array<i64: 3, 3>, stride = array<i64: 2, 2>, pad = array<i64: 1, 0, 1, 0>";
    x = writer.tosa("max_pool2d", &[&x], window, &[1, 56, 56, 64]);
    for layer in 1..=4 {
        x = writer.block(&x, &format!("layer{layer}.0"), layer.min(2))?;
        x = writer.block(&x, &format!("layer{layer}.1"), 1)?;
    }
    let window =
        "acc_type = f32, kernel = array<i64: 7, 7>, stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>";
    let zero = writer.constant(&[1], "0.0");
    x = writer.tosa("avg_pool2d", &[&x, &zero, &zero], window, &[1, 1, 1, 512]);
    let (filters, bias) =
        (writer.weight("fc.weight", Some(&[1000, 1, 1, 512]))?, writer.weight("fc.bias", None)?);
    x = writer.convolve(&x, [&filters, &bias], 1);

    let (argument, result, body) = (type_of(&image.shape), type_of(&x.shape), writer.lines.join("\n"));
    Ok(format!(
        "func.func @main(%image: {argument}) -> {result} {{
           %no_shift = arith.constant dense<0> : tensor<1xi8>
           {body}
           return {} : {result}
         }}",
        x.name
    ))
}
