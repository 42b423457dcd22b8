use anyhow::Result;
use clap::Parser;
use trimtab_sim::{agents, bench, chats, live, priors, scoreboard, soak, upstream};

/// Development tools for trimtab. All traffic stays on loopback, except in `live`.
#[derive(Parser)]
enum Command {
    /// Run the simulated upstream
    Serve(upstream::ServeOptions),
    /// Replay conversations through the proxy and score what it sends
    Scoreboard(scoreboard::Options),
    /// Replay agents behind their own prompts and tools, and measure what they would work without
    Agents(agents::Options),
    /// Have a real agent do real work, and measure what that takes
    #[command(subcommand)]
    Live(live::Command),
    /// Measure whether a question about a long chat is sent with its evidence
    Chats(chats::Options),
    /// Compare estimates with the counts that a provider reported
    Estimates(scoreboard::estimates::Options),
    /// Fit the estimator's priors, and print them as Rust
    FitPriors(priors::Options),
    /// Measure the proxy's cost against nginx's
    Bench(bench::Options),
    /// Send mixed traffic while the upstream and the clients misbehave
    Soak(soak::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Serve(options) => upstream::serve(options).await,
        Command::Scoreboard(options) => scoreboard::run(&options).await,
        Command::Agents(options) => agents::run(&options).await,
        Command::Live(command) => live::run(command).await,
        Command::Chats(options) => chats::run(&options).await,
        Command::Estimates(options) => scoreboard::estimates::run(&options).await,
        Command::FitPriors(options) => priors::run(&options),
        Command::Bench(options) => bench::run(&options).await,
        Command::Soak(options) => soak::run(&options).await,
    }
}
