//! A parsed program, and what can be learned of it without a device.

use std::fmt;
use std::path::Path;
use std::string::FromUtf8Error;
use std::sync::Arc;

use tensel_core::host::{HostValue, Split, View, passed_as};
use tensel_core::mlir::{Element, Module, OpKind, Operation, Shaped, Type};
use tensel_core::plan::{self, Options, Plan, Rehearsal};
use tensel_core::{Error, ErrorKind, Result, bail, ensure, error, join};

/// An MLIR program. Cloning one is cheap.
///
/// Where a method takes a function's name, `None` means `@main`, or else the only public function.
///
#[doc = crate::example!("assert!(program.to_string().contains(\"arith.addi\"));")]
#[derive(Clone, Debug)]
pub struct Program {
    module: Arc<Module>,
    options: Options,
}

/// What one call of a function takes.
///
#[doc = crate::example!("let Stats { dispatches, copies, .. } = program.stats(None, &inputs)?;")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The kernels in its plan, apart from those that run once, at load.
    pub dispatches: usize,
    /// How many of them are copies that bufferization added.
    pub copies: usize,
    /// The memory that its intermediate tensors take.
    pub peak_bytes: usize,
}

impl Program {
    /// Parses MLIR text. `name` is what errors call it.
    ///
    #[doc = crate::example!("let program = Program::parse(\"empty.mlir\", \"func.func @main() { return }\")?;")]
    pub fn parse(name: &str, text: impl Into<String>) -> Result<Self> {
        Self::from_shared(name, Arc::new(text.into()))
    }

    /// Parses text that something else holds, such as a mapped file. Large constants are read from it at each load.
    ///
    #[doc = crate::example!("let program = Program::from_shared(\"empty.mlir\", std::sync::Arc::new(\"func.func @main() { return }\"))?;")]
    pub fn from_shared(name: &str, text: Arc<dyn AsRef<str> + Send + Sync>) -> Result<Self> {
        check_is_text(name, (*text).as_ref().as_bytes())?;
        Ok(Self { module: Arc::new(Module::parse_shared(name, text)?), options: Options::default() })
    }

    /// Reads and parses a file.
    ///
    #[doc = crate::example!("let program = Program::open(\"examples/thumbnail.mlir\")?;")]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        Self::from_bytes(
            &name,
            std::fs::read(&path).map_err(|cause| error!(Io, "cannot read {name}: {cause}"))?,
        )
    }

    /// Parses the contents of a file: UTF-8, or UTF-16 with a byte-order mark.
    ///
    #[doc = crate::example!("let program = Program::from_bytes(\"half.mlir\", std::fs::read(\"examples/half.mlir\")?)?;")]
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Result<Self> {
        check_is_text(name, &bytes)?;
        let decoded = |error: FromUtf8Error| encoding_rs::UTF_8.decode(error.as_bytes()).0.into_owned();
        Self::parse(name, String::from_utf8(bytes).unwrap_or_else(decoded))
    }

    /// How it is compiled.
    ///
    #[doc = crate::example!("assert!(program.options().optimize);")]
    pub fn options(&self) -> Options {
        self.options
    }

    /// The same program, to be compiled with other options.
    ///
    #[doc = crate::example!("let unfused = program.with_options(Options { optimize: false, ..Options::default() });")]
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Verifies every function. Gives what is wrong, and what MLIR accepts but cannot be run: errors of
    /// the kinds [`ErrorKind::Unsupported`] and [`ErrorKind::Undefined`].
    ///
    #[doc = crate::example!("assert!(program.check().is_empty());")]
    pub fn check(&self) -> Vec<Error> {
        let (text, mut problems) = (&self.module.text, Vec::new());
        for symbol in &self.module.symbols {
            let known = problems.len();
            symbol.walk(&mut |op| {
                problems.extend((op.kind == OpKind::Unknown).then(|| text.explain(text.unknown_op(op.span))))
            });
            if problems.len() == known && symbol.has_body() {
                problems.extend(
                    plan::verify(&self.module, symbol).err().map(|error| text.explain(error.at(symbol.span))),
                );
            }
        }
        problems
    }

    /// The types of a function's arguments, and of its results.
    ///
    #[doc = crate::example!("assert_eq!(program.signature(None)?[0][0].to_string(), \"tensor<?xi32>\");")]
    pub fn signature(&self, function: Option<&str>) -> Result<&[Vec<Type>; 2]> {
        let function = self.module.entry(function)?;
        function.signature().map_err(|error| self.module.text.explain(error.at(function.span)))
    }

    /// The optimized IR of a function, as text. `inputs` may be empty unless an argument is a shape.
    ///
    #[doc = crate::example!("println!(\"{}\", program.ir(None, &[])?);")]
    pub fn ir(&self, function: Option<&str>, inputs: &[HostValue]) -> Result<String> {
        let arguments = self.argument_types(function, &shapes(inputs))?;
        plan::print_ir(&self.module, self.module.entry(function)?, &arguments, self.options)
    }

    /// The bufferized plan of a function, as text, with the reason for each copy.
    ///
    #[doc = crate::example!("println!(\"{}\", program.plan(None, &[])?);")]
    pub fn plan(&self, function: Option<&str>, inputs: &[HostValue]) -> Result<String> {
        Ok(self.compile(function, &self.argument_types(function, &shapes(inputs))?)?.to_string())
    }

    /// What a call with `inputs`, which it may overwrite, takes. Without them, a `?` extent counts as 0.
    ///
    #[doc = crate::example!("assert_eq!(program.stats(None, &inputs)?.dispatches, 1);")]
    pub fn stats(&self, function: Option<&str>, inputs: &[HostValue]) -> Result<Stats> {
        let Rehearsal { dispatches, copies, peak_bytes, .. } = self.rehearse(function, inputs)?;
        Ok(Stats { dispatches, copies, peak_bytes })
    }

    pub(crate) fn rehearse(&self, function: Option<&str>, inputs: &[HostValue]) -> Result<Rehearsal> {
        let plan = self.compile(function, &self.argument_types(function, &shapes(inputs))?)?;
        let splits = split_all(&inputs.iter().map(View::from).collect::<Vec<_>>(), &plan.signature()[0])?;
        Ok(plan.rehearse(&splits.into_iter().flat_map(|split| split.scalars).collect::<Vec<_>>()))
    }

    pub(crate) fn compile(&self, function: Option<&str>, arguments: &[Type]) -> Result<Plan> {
        Plan::compile(&self.module, self.module.entry(function)?, arguments, self.options)
    }

    /// Whether a function is compiled anew for each length of this argument, because it is a shape.
    pub(crate) fn needs_length(&self, ty: &Type) -> bool {
        let is_extent_tensor = passed_as(ty)
            .is_ok_and(|shaped| shaped.element == Element::Index && shaped.shape == Some(vec![None]));
        let mut has_shape_ops = *ty == Type::Shape;
        let mut look = |op: &Operation| has_shape_ops |= matches!(op.kind, OpKind::Shape(_));
        self.module.symbols.iter().filter(|_| is_extent_tensor).for_each(|symbol| symbol.walk(&mut look));
        has_shape_ops || ty.as_shaped().is_some_and(|shaped| shaped.shape.is_none())
    }

    /// A function's argument types, with the lengths and ranks that inputs of `shapes` give them.
    pub(crate) fn argument_types(&self, function: Option<&str>, shapes: &[Vec<usize>]) -> Result<Vec<Type>> {
        let mut types = self.signature(function)?[0].clone();
        if !shapes.is_empty() {
            check_count(&types, shapes.len())?;
        }
        for (ty, shape) in types.iter_mut().zip(shapes).filter(|(ty, _)| self.needs_length(ty)) {
            let len = shape.iter().product::<usize>();
            *ty = match &*ty {
                Type::Tensor(shaped) if shaped.shape.is_none() => Type::Tensor(Arc::new(Shaped {
                    shape: Some(vec![None; shape.len()]),
                    ..(**shaped).clone()
                })),
                Type::Tensor(shaped) => Type::Tensor(Arc::new(Shaped::fixed([len as i64], shaped.element))),
                Type::Shape => Type::TosaShape(len),
                other => other.clone(),
            };
        }
        Ok(types)
    }
}

/// The program in MLIR's generic form.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.fmt(f)
    }
}

/// Refuses the binary files that people have in place of MLIR text, with the way to convert each.
fn check_is_text(name: &str, bytes: &[u8]) -> Result<()> {
    let advice = match bytes {
        [b'M', b'L', 0xEF, b'R', ..] => "is MLIR bytecode; turn it into text with `mlir-opt`",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "is a TFLite model; convert it with `tosa-converter-for-tflite --text`"
        }
        [0x08, 3..=31, ..] => {
            "looks like an ONNX model; import it with `torch-mlir-import-onnx`, then lower it to linalg with `torch-mlir-opt`"
        }
        [b'P', b'K', 3, 4, ..] => {
            "is a zip archive, such as a saved PyTorch model; export the network with torch-mlir"
        }
        _ => return Ok(()),
    };
    bail!(Unsupported, "{name} {advice}")
}

fn shapes(inputs: &[HostValue]) -> Vec<Vec<usize>> {
    inputs.iter().map(|input| input.shape().into()).collect()
}

pub(crate) fn check_count(arguments: &[Type], inputs: usize) -> Result<()> {
    ensure!(
        arguments.len() == inputs,
        Input,
        "the function takes {} arguments ({}), but {inputs} inputs were given",
        arguments.len(),
        join(arguments, ", ")
    );
    Ok(())
}

pub(crate) fn split_all<'a>(inputs: &[View<'a>], types: &[Type]) -> Result<Vec<Split<'a>>> {
    let split = |(place, (&input, ty))| Split::new(input, ty).map_err(|error| about_argument(place, error));
    inputs.iter().zip(types).enumerate().map(split).collect()
}

pub(crate) fn about_argument(place: usize, error: Error) -> Error {
    about("argument", place, error)
}

pub(crate) fn about_result(place: usize, error: Error) -> Error {
    about("result", place, error)
}

/// A failure of the device is no fault of the value that met it.
fn about(role: &str, place: usize, error: Error) -> Error {
    if error.kind() == ErrorKind::Device { error } else { error.within(format_args!("{role} {place}")) }
}
