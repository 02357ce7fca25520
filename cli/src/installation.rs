//! Where Troupe's other binaries, its Python and its torch are. `docs/install.md` gives the rules.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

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
    /// What to do if it will not serve.
    pub remedy: String,
}

impl Torch {
    pub fn find() -> Result<Self> {
        if let Some(folder) = std::env::var_os(TORCH_VARIABLE).filter(|folder| !folder.is_empty()) {
            let remedy = format!(
                "run `pip install --target DIR torch=={TORCH_VERSION}`, and set {TORCH_VARIABLE} to DIR/torch"
            );
            return Self { folder: std::path::absolute(folder)?, remedy }.checked();
        }
        if let Some(python) = own_python() {
            return Self::of_python(&python);
        }
        // A wheel's build forgets its torch, which was in a temporary folder.
        let built_with = option_env!("TROUPE_FORGET_TORCH").is_none().then_some(env!("LIBTORCH"));
        let remedy = format!("run `make setup`, or set {TORCH_VARIABLE} to another torch's folder");
        let remembered =
            built_with.and_then(|folder| Self { folder: folder.into(), remedy }.checked().ok());
        remembered
            .map_or_else(|| Self::of_python(&sibling("python3").unwrap_or("python3".into())), Ok)
    }

    fn of_python(python: &Path) -> Result<Self> {
        let name = python.to_string_lossy();
        let remedy = format!(
            "run `{} -m pip install torch=={TORCH_VERSION}`, or set {TORCH_VARIABLE} to the folder of that \
             release elsewhere",
            shlex::try_quote(&name)?
        );
        match Command::new(python).args(["-c", PRINT_TORCH]).stdin(Stdio::null()).output() {
            Ok(found) if found.status.success() => {
                Self { folder: OsString::from_vec(found.stdout).into(), remedy }.checked()
            }
            _ => bail!("{name} has no torch: {remedy}"),
        }
    }

    fn checked(self) -> Result<Self> {
        let (folder, remedy) = (self.folder.display(), &self.remedy);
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

/// That of the virtual or conda environment which these binaries are installed in, if they are.
pub fn own_python() -> Option<PathBuf> {
    let python = sibling("python3").ok()?;
    let prefix = python.parent()?.parent()?;
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| prefix.join(mark).exists()).then_some(python)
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
