//! Where Troupe's other binaries, its Python and its torch are. `docs/install.md` gives the rules.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::args::HostPaths;

/// The one release that tch binds.
const TORCH_VERSION: &str = "2.11.0";
const TORCH_VARIABLE: &str = "TROUPE_TORCH";
/// It imports nothing of torch's, and does not look in the working folder.
const PRINT_TORCH: &str = "import sys; sys.path = list(filter(None, sys.path)); \
    import os, importlib.util as u; \
    sys.stdout.buffer.write(os.fsencode(os.path.dirname(u.find_spec('torch').origin)))";

pub struct Torch {
    /// Of the package.
    pub folder: PathBuf,
    /// The interpreter that it belongs to, if that is known.
    python: Option<PathBuf>,
}

impl Torch {
    pub fn find() -> Result<Self> {
        if let Some(folder) = std::env::var_os(TORCH_VARIABLE).filter(|folder| !folder.is_empty()) {
            return Self { folder: std::path::absolute(folder)?, python: None }.checked();
        }
        if let Some(python) = own_python()? {
            return Self::of_python(python);
        }
        // pip builds against a torch in a temporary folder, which must be forgotten.
        let built_with = option_env!("TROUPE_FORGET_TORCH").is_none().then_some(env!("LIBTORCH"));
        match built_with.map(PathBuf::from).filter(|folder| folder.exists()) {
            Some(folder) => Self { folder, python: None }.checked(),
            None => Self::of_python("python3".into()),
        }
    }

    /// `flags` are for pip.
    pub fn remedy(&self, flags: &str) -> String {
        let install = format!("pip install {flags}torch=={TORCH_VERSION}");
        match self.python.as_ref().map(|python| python.to_string_lossy()) {
            Some(python) => format!(
                "run `{} -m {install}`, or set {TORCH_VARIABLE} to the `torch` folder of that release elsewhere",
                shlex::try_quote(&python).unwrap_or_default()
            ),
            None => format!(
                "set {TORCH_VARIABLE} to a package's own folder: DIR/torch, after `{install} --target DIR`"
            ),
        }
    }

    fn of_python(python: PathBuf) -> Result<Self> {
        let found = path_from(Command::new(&python).args(["-c", PRINT_TORCH]));
        let torch =
            Self { folder: found.clone().unwrap_or_default(), python: Some(python.clone()) };
        ensure!(found.is_some(), "{} has no torch: {}", python.display(), torch.remedy(""));
        torch.checked()
    }

    fn checked(self) -> Result<Self> {
        let (folder, remedy) = (self.folder.display(), self.remedy(""));
        let source = std::fs::read_to_string(self.folder.join("version.py")).ok();
        let version = (source.as_deref())
            .and_then(|source| source.split("__version__ = ").nth(1)?.split(['\'', '"']).nth(1))
            .with_context(|| format!("there is no torch in {folder}: {remedy}"))?;
        ensure!(
            version.split('+').next() == Some(TORCH_VERSION),
            "{folder} is torch {version}, and Troupe needs {TORCH_VERSION}: {remedy}"
        );
        Ok(self)
    }
}

impl HostPaths {
    /// `None` leaves the choice to the actor.
    pub fn python(&self) -> Result<Option<PathBuf>> {
        self.python.clone().map_or_else(own_python, |given| Ok(Some(given)))
    }
}

/// The interpreter that pip installed these binaries for, if it did.
fn own_python() -> Result<Option<PathBuf>> {
    let Ok(script) = sibling("troupe-python") else { return Ok(None) };
    let python = path_from(&mut Command::new(&script));
    python
        .map(Some)
        .with_context(|| format!("{} does not run: install Troupe again", script.display()))
}

fn path_from(command: &mut Command) -> Option<PathBuf> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| OsString::from_vec(output.stdout).into())
}

/// Another program in the same folder as this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let path =
        std::env::current_exe().context("cannot tell where this program is")?.with_file_name(name);
    ensure!(
        path.exists(),
        "{} is missing: Troupe's four binaries belong in one folder",
        path.display()
    );
    Ok(path)
}
