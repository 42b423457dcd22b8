//! trimtab: a proxy for LLM APIs that keeps conversations inside the context window.

mod admin;
mod app;
mod capture;
mod commands;
mod discovery;
mod net;
mod offline;
mod offload;
mod proxy;
mod resolve;
mod server;
mod settings;
mod state;
mod telemetry;
mod text_file;
mod upstream;

use std::process::ExitCode;

// glibc's allocator hands large buffers back to the system, and faults them in again for each request.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::run().unwrap_or_else(|error| {
        let io_error = error.downcast_ref::<std::io::Error>();
        if io_error.is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("trimtab: {error:#}");
        ExitCode::from(2)
    })
}
