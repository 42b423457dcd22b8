//! Fits the chat request on standard input into a window, and prints the body to send.
//!
//! `cargo run -p trimtab-core --example fit -- 4096 < request.json`

use std::error::Error;
use std::io::{Read, Write};
use std::time::SystemTime;

use trimtab_core::{Fitter, Format, Policy, Source, Target, Window};

fn main() -> Result<(), Box<dyn Error>> {
    let window = std::env::args().nth(1).ok_or("give the window, in tokens")?.parse()?;
    let mut body = Vec::new();
    std::io::stdin().read_to_end(&mut body)?;

    let (fitter, policy) = (Fitter::new(fastrand::u128(..)), Policy::default());
    let request = fitter.read(Format::Chat, fitter.caller(b""), body.into())?;
    let target = Target::new("example", "model", Some(Window::new(window, Source::Explicit)));
    let exchange = fitter.fit(&request, target, &policy, SystemTime::now());

    eprintln!(
        "{} tokens become {}: {:?}",
        exchange.original_estimate(),
        exchange.estimate(),
        exchange.cuts()
    );
    Ok(std::io::stdout().write_all(&exchange.body().pieces.concat())?)
}
