//! Passes signals on to the command. trimtab itself acts on none, and ends when the command does.

#[cfg(unix)]
pub(super) use unix::SignalRelay;
#[cfg(windows)]
pub(super) use windows::SignalRelay;

#[cfg(unix)]
mod unix {
    use std::io;

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::exfiltrator::WithOrigin;
    use signal_hook::iterator::{Handle, SignalsInfo};
    use signal_hook::low_level::siginfo::Cause;

    pub(crate) struct SignalRelay(SignalsInfo<WithOrigin>);

    /// Dropping this ends the relaying, since the command's id may then go to another process.
    pub(crate) struct Relaying(Handle);

    impl SignalRelay {
        /// A signal that is ignored, as under `nohup`, is left so. The command then inherits that.
        pub(crate) fn listen() -> io::Result<Self> {
            let ignored = ignored_signals().unwrap_or(0);
            let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
            SignalsInfo::new(all.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0))
                .map(Self)
        }

        pub(crate) fn send_to(mut self, command: u32) -> Relaying {
            let handle = self.0.handle();
            std::thread::spawn(move || {
                for origin in self.0.forever() {
                    // The terminal sends Ctrl-C to the command too, and agents quit at a second one.
                    let is_from_keyboard = [SIGINT, SIGQUIT].contains(&origin.signal)
                        && !matches!(origin.cause, Cause::Sent(_));
                    let signal =
                        Signal::from_named_raw(origin.signal).filter(|_| !is_from_keyboard);
                    if let Some((command, signal)) = Pid::from_raw(command as i32).zip(signal) {
                        // The command may just have ended by itself.
                        let _ = kill_process(command, signal);
                    }
                }
            });
            Relaying(handle)
        }
    }

    impl Drop for Relaying {
        fn drop(&mut self) {
            self.0.close();
        }
    }

    /// One bit for each signal. Only Linux tells this without unsafe code.
    fn ignored_signals() -> Option<u64> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    }
}

#[cfg(windows)]
mod windows {
    /// The console sends Ctrl-C to the command itself, so trimtab only has to survive it.
    pub(crate) struct SignalRelay(tokio::signal::windows::CtrlC);

    impl SignalRelay {
        pub(crate) fn listen() -> std::io::Result<Self> {
            tokio::signal::windows::ctrl_c().map(Self)
        }

        pub(crate) fn send_to(self, _command: u32) -> tokio::signal::windows::CtrlC {
            self.0
        }
    }
}
