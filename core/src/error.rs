//! The one error type: what went wrong, whose fault it is, and where in the program.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A result whose error is tensel's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A range of bytes in a program's text.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let error = Module::parse("bad.mlir", "func.func @f() { return %x : f32 }".into()).unwrap_err();
/// assert_eq!(error.span(), Some(Span { start: 24, end: 26 }));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// The byte after the last.
    pub end: u32,
}

/// Whose fault an [`Error`] is.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// assert_eq!(Tensor::new([2], &[1]).unwrap_err().kind(), ErrorKind::Input);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program breaks a rule of MLIR or of one of its dialects.
    Invalid,
    /// Some versions of MLIR accept the program, but its dialect's specification gives it no result.
    Undefined,
    /// The program is valid, but uses something that tensel cannot run.
    Unsupported,
    /// The program or its data is larger than tensel or the device can hold.
    Limit,
    /// An argument or a data file is wrong.
    Input,
    /// A check in the program failed as it ran.
    Failed,
    /// The device could not be opened, or stopped working.
    Device,
    /// A file could not be read or written.
    Io,
    /// A fault in tensel.
    Bug,
}

/// Why a program was refused or did not finish.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let error = Error::new(ErrorKind::Input, "it is empty").within("argument 0");
/// assert_eq!((error.kind(), error.message(), error.span()), (ErrorKind::Input, "argument 0: it is empty", None));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.rendered.as_ref().unwrap_or(&.0.message))]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    span: Option<Span>,
    note: Option<String>,
    rendered: Option<String>,
}

impl Error {
    /// An error with no place in the program yet.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), span: None, note: None, rendered: None }))
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the quoted source line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The part of the program's text at fault.
    pub fn span(&self) -> Option<Span> {
        self.0.span
    }

    /// Points at `span`, unless a more precise place is already known.
    #[must_use]
    #[doc(hidden)]
    pub fn at(mut self, span: Span) -> Self {
        self.0.span.get_or_insert(span);
        self
    }

    /// Turns a broken rule into one that some versions of MLIR do not check.
    #[must_use]
    pub(crate) fn unchecked_by_mlir(mut self) -> Self {
        if self.0.kind == ErrorKind::Invalid {
            self.0.kind = ErrorKind::Undefined;
        }
        self
    }

    /// Adds text to show after the quoted line.
    #[must_use]
    pub(crate) fn with_note(mut self, note: Option<String>) -> Self {
        self.0.note = note;
        self
    }

    /// Says what was being done, ahead of the cause.
    #[must_use]
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Makes the error display its file, line and column, and the source line with a caret.
    #[must_use]
    #[doc(hidden)]
    pub fn quoting(mut self, path: &str, text: &str) -> Self {
        if let Some(span) = self.0.span {
            let place = AnnotationKind::Primary.span(span.start as usize..span.end as usize);
            let snippet = Snippet::source(text).path(path).annotation(place);
            let report = [Level::ERROR
                .no_name()
                .primary_title(&self.0.message)
                .element(snippet)
                .elements(self.0.note.iter().map(|note| Level::NOTE.message(note)))];
            self.0.rendered = Some(Renderer::plain().render(&report));
        }
        self
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

/// Builds an [`Error`] of the named [`ErrorKind`] from a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns an [`Error`] of the named [`ErrorKind`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] of the named [`ErrorKind`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}
