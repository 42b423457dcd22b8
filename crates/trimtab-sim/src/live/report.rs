//! What a trial measured, and sums over several.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::agent::Agent;
use super::judge::Verdict;
use crate::replay::bill;

pub(super) const FILE: &str = "report.json";

/// Prices, as multiples of that of an uncached input token.
const NEW_PRICE: f64 = 1.25;
const OUTPUT_PRICE: f64 = 5.0;

/// One request that the model answered.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Record {
    pub(super) number: u32,
    pub(super) turn: usize,
    pub(super) tokens: u32,
    /// The tokens after the longest prefix that an earlier prompt had too.
    pub(super) prefill: u32,
    pub(super) output: u32,
    pub(super) is_cut: bool,
}

impl fmt::Display for Record {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { number, turn, tokens, prefill, output, is_cut } = self;
        let cut = if *is_cut { ", a cut" } else { "" };
        write!(
            out,
            "turn {turn}, request {number}: {tokens} tokens, {prefill} new, {output} out{cut}"
        )
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Report {
    pub(super) arm: String,
    pub(super) agent: Agent,
    pub(super) task: String,
    pub(super) model: String,
    /// Turns that the agent ended with an error. opencode does so even if it has recovered.
    pub(super) agent_errors: u32,
    pub(super) tests: Verdict,
    pub(super) refusals: u32,
    pub(super) requests: Vec<Record>,
    /// What the model said of its own work, when it was asked at the end.
    pub(super) recollection: String,
}

#[derive(Default, Serialize)]
struct Figures {
    runs: usize,
    tests_passed: usize,
    tests: usize,
    tests_broken: usize,
    agent_errors: u32,
    requests: usize,
    refusals: u32,
    cuts: usize,
    largest_prompt: u32,
    prefill: u32,
    output: u32,
    bill: f64,
}

impl Figures {
    fn add(&mut self, report: &Report) {
        self.runs += 1;
        self.tests_passed += report.tests.passed.len();
        self.tests += report.tests.passed.len() + report.tests.failed.len();
        self.tests_broken += report.tests.broken.len();
        self.agent_errors += report.agent_errors;
        self.refusals += report.refusals;
        for request in &report.requests {
            self.requests += 1;
            self.cuts += usize::from(request.is_cut);
            self.largest_prompt = self.largest_prompt.max(request.tokens);
            self.prefill += request.prefill;
            self.output += request.output;
            self.bill += bill::price(request.tokens, request.tokens - request.prefill, NEW_PRICE)
                + OUTPUT_PRICE * f64::from(request.output);
        }
    }
}

pub(super) fn print(folders: &[PathBuf], as_json: bool) -> Result<()> {
    let (mut runs, mut arms) = (BTreeMap::<_, Figures>::new(), BTreeMap::<_, Figures>::new());
    for folder in folders {
        let bytes = fs::read(folder.join(FILE))
            .with_context(|| format!("{} holds no finished trial", folder.display()))?;
        let report: Report = serde_json::from_slice(&bytes)?;
        runs.entry(folder.display().to_string()).or_default().add(&report);
        arms.entry(report.arm.clone()).or_default().add(&report);
    }
    if as_json {
        println!("{:#}", json!({"runs": runs, "arms": arms}));
    } else {
        print_table("Trial", &runs);
        println!();
        print_table("Arm", &arms);
    }
    Ok(())
}

fn print_table(heading: &str, rows: &BTreeMap<String, Figures>) {
    println!(
        "| {heading} | Runs | Tests passed | Broken | Agent errors | Requests | Refused | Cuts | Largest prompt | Prefill | Output | Bill |"
    );
    println!("|---{}|", "|--:".repeat(11));
    for (name, figures) in rows {
        let Figures {
            runs,
            tests_passed,
            tests,
            tests_broken,
            agent_errors,
            requests,
            refusals,
            cuts,
            largest_prompt,
            prefill,
            output,
            bill,
        } = figures;
        println!(
            "| {name} | {runs} | {tests_passed} of {tests} | {tests_broken} | {agent_errors} | {requests} | {refusals} \
             | {cuts} | {largest_prompt} | {prefill} | {output} | {bill:.0} |"
        );
    }
}
