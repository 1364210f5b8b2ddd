//! Hands values from the side thread to an event loop, in batches.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};

/// While this many letters wait, progress is dropped. Running turns and calls bound all else.
const CROWDED: usize = 4096;

/// A value that becomes a Python object on the thread that reads it.
pub type Letter = Box<dyn FnOnce(Python) -> PyResult<Py<PyAny>> + Send>;

pub fn letter(value: impl for<'py> IntoPyObject<'py> + Send + 'static) -> Letter {
    Box::new(move |py| value.into_py_any(py))
}

#[pyclass(frozen, from_py_object, module = "toolfan._core")]
#[derive(Clone)]
pub struct Mailbox(Arc<Inner>);

/// The pipe holds one byte while there are letters, so an event loop can watch it.
struct Inner {
    letters: Mutex<Vec<(u64, Letter)>>,
    ear: PipeReader,
    bell: PipeWriter,
}

impl Mailbox {
    /// `number` tells Python whom the letter is for.
    pub fn post(&self, number: u64, letter: Letter) {
        let mut letters = self.0.letters.lock();
        letters.push((number, letter));
        let is_first = letters.len() == 1;
        drop(letters);
        if is_first {
            (&self.0.bell).write_all(&[0]).expect("the pipe is open at both ends, and empty");
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.0.letters.lock().len() >= CROWDED
    }

    fn hear_bell(&self) -> io::Result<()> {
        (&self.0.ear).read_exact(&mut [0])
    }
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> io::Result<Self> {
        let (ear, bell) = io::pipe()?;
        Ok(Self(Arc::new(Inner { letters: Mutex::default(), ear, bell })))
    }

    #[cfg(unix)]
    fn fileno(&self) -> i32 {
        std::os::fd::AsRawFd::as_raw_fd(&self.0.ear)
    }

    fn wake(&self) {
        self.post(u64::MAX, letter(None::<bool>));
    }

    fn take(&self, py: Python, may_block: bool) -> PyResult<Vec<(u64, Py<PyAny>)>> {
        if may_block {
            py.detach(|| self.hear_bell())?;
        } else if self.0.letters.lock().is_empty() {
            // A loop that runs inside itself, as in a notebook, can come twice for one ring.
            return Ok(Vec::new());
        } else {
            self.hear_bell()?;
        }
        let letters = std::mem::take(&mut *self.0.letters.lock());
        letters.into_iter().map(|(number, open)| Ok((number, open(py)?))).collect()
    }
}
