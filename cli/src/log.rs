//! The log, on stderr: plain lines for people, or a JSON object to a line.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use tracing::Level;
use tracing_subscriber::fmt::format::debug_fn;
use troupe_common::wire::{printable, printable_json};

use crate::args::{Log, LogFormat};

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

impl Default for Log {
    fn default() -> Self {
        Self { log_format: LogFormat::Text, log_level: Level::INFO }
    }
}

impl Log {
    /// Lines go above `bar`.
    pub fn start(self, bar: ProgressBar) {
        let _ = FORMAT.set(self.log_format);
        let builder = tracing_subscriber::fmt()
            // Finer levels are the libraries', and would show each call's token.
            .with_max_level(self.log_level.min(Level::INFO))
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            // Its way of reporting a closed stderr is a panic, which would cost the last checkpoint.
            .log_internal_errors(false)
            .with_writer(move || AboveBar(bar.clone()));
        match self.log_format {
            LogFormat::Json => builder.json().flatten_event(true).init(),
            // A message says in words what its other fields hold.
            LogFormat::Text => builder
                .fmt_fields(debug_fn(|line, field, value| match field.name() {
                    "message" => line.write_str(&printable(&format!("{value:?}"))),
                    _ => Ok(()),
                }))
                .init(),
        }
    }

    /// For a child process.
    pub fn flags(self) -> [String; 2] {
        let format = if self.log_format == LogFormat::Json { "json" } else { "text" };
        [format!("--log-format={format}"), format!("--log-level={}", self.log_level)]
    }
}

/// A process's last words.
pub fn fatal(message: &str) {
    if FORMAT.get() == Some(&LogFormat::Json) {
        tracing::error!("{message}");
    } else {
        let _ = writeln!(io::stderr(), "error: {}", printable(message));
    }
}

struct AboveBar(ProgressBar);

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Text lines have nothing left to escape.
        let text = printable_json(&String::from_utf8_lossy(line));
        self.0.suspend(|| io::stderr().write_all(text.as_bytes())).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
