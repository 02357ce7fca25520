//! A process group that cannot outlive the actor, nor its worker's place in it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// The group's leader is a shell that waits on a pipe from the actor, and then kills the group.
///
/// The pipe closes however the actor ends, SIGKILL included. That also takes care of a host that is
/// stuck in native code, and of whatever its simulator has started. Being in another group keeps
/// the terminal's Ctrl-C from the host, too.
pub struct ProcessGroup(Child);

impl ProcessGroup {
    pub fn new() -> io::Result<Self> {
        Command::new("/bin/sh")
            .args([
                "-c",
                "trap '' HUP INT TERM USR1 USR2; read -r line; kill -KILL 0",
                "troupe-env-watchdog",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }

    pub fn id(&self) -> i32 {
        self.0.id() as i32
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}
