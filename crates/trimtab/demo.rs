//! `cargo demo`: an agent run, direct and through the binary of this package.

fn main() -> anyhow::Result<()> {
    trimtab_sim::demo::run(env!("CARGO_BIN_EXE_trimtab"))
}
