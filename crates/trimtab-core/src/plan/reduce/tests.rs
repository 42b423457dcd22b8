use super::*;

const CLEARED: f64 = 10.0;

/// Roles by their initial; a `t` belongs to the step before it.
fn history(messages: impl IntoIterator<Item = (char, u32)>) -> Vec<Entry> {
    let mut step = 0;
    let entry = |(index, (initial, cost)): (usize, (char, u32))| {
        let role = match initial {
            's' => Role::System,
            'u' => Role::User,
            'a' => Role::Assistant,
            _ => Role::Tool,
        };
        step = if role == Role::Tool { step } else { index };
        Entry {
            role,
            step,
            fate: Fate::Kept,
            cost: cost.into(),
            may_clear: initial == 't',
            worth: Worth::Ordinary,
        }
    };
    messages.into_iter().enumerate().map(entry).collect()
}

fn repeat(messages: &[(char, u32)], times: usize) -> Vec<(char, u32)> {
    messages.repeat(times)
}

/// One character an entry: its role's initial if kept, `-` dropped, `_` cleared, `%` clipped.
fn cut(mut entries: Vec<Entry>, budget: u32, policy: &Policy) -> String {
    let whole: Vec<f64> = entries.iter().map(|entry| entry.cost).collect();
    let budget = f64::from(budget);
    let limits = Limits {
        budget,
        trim_to: policy.trim_to,
        room: budget,
        ceiling: budget,
        notes: 0.0,
        may_clip_user: false,
        may_risk: false,
    };
    // As with real text, nothing very short can be clipped.
    let price = |index: usize, fate| match fate {
        Fate::Clipped(share) => (whole[index] * f64::from(share)).max(30.0),
        _ => CLEARED,
    };
    extend(&mut entries, limits, policy, &price);
    let symbol = |entry: &Entry| match (entry.fate, entry.role) {
        (Fate::Dropped, _) => '-',
        (Fate::Cleared, _) => '_',
        (Fate::Clipped(_), _) => '%',
        (_, Role::System) => 's',
        (_, Role::User) => 'u',
        (_, Role::Assistant) => 'a',
        (_, Role::Tool) => 't',
    };
    entries.iter().map(symbol).collect()
}

fn to_the_brim() -> Policy {
    Policy { trim_to: 1.0, keep_first: false, margin: 0.0, ..Policy::default() }
}

#[test]
fn whole_exchanges_are_sent_as_the_budget_allows() {
    let sent = |budget| {
        let chat = history([repeat(&[('u', 5), ('a', 7)], 10), vec![('u', 9)]].concat());
        let sent = cut(chat, budget, &to_the_brim()).replace('-', "");
        assert!(sent.starts_with('u'));
        sent.len()
    };
    assert_eq!([10_000, 100, 80, 60, 40, 20, 5].map(sent), [21, 15, 11, 9, 5, 1, 1]);
    let steps_up: Vec<u32> = (2..=70).filter(|&budget| sent(budget) > sent(budget - 1)).collect();
    assert_eq!(steps_up, [21, 33, 45, 57, 69]);
}

#[test]
fn the_newest_40_000_tokens_of_results_are_spared() {
    let run = [vec![('u', 10)], repeat(&[('a', 19_000), ('t', 10_000)], 8)].concat();
    assert_eq!(cut(history(run), 200_000, &to_the_brim()), "u--a_a_atatatatat");
    let run = [vec![('u', 10)], repeat(&[('a', 32_000), ('t', 10_000)], 8)].concat();
    assert_eq!(cut(history(run), 200_000, &to_the_brim()), "u--------atatatat");
}

#[test]
fn clearing_that_frees_under_20_000_is_skipped() {
    let run =
        |old| [vec![('u', 10), ('a', 10), ('t', old)], repeat(&[('a', 38_000), ('t', 10_000)], 4)];
    assert_eq!(cut(history(run(19_000).concat()), 200_000, &to_the_brim()), "u--atatatat");
    assert_eq!(cut(history(run(21_000).concat()), 200_000, &to_the_brim()), "ua_atatatat");
}

#[test]
fn protected_tools_and_young_conversations_are_not_cleared() {
    let run = |result| history([vec![('u', 10)], repeat(&[('a', 10), (result, 190)], 6)].concat());
    assert_eq!(cut(run('t'), 1_000, &to_the_brim()), "ua_a_atatatat");
    assert_eq!(cut(run('k'), 1_000, &to_the_brim()), "u----atatatat");
    let patient = Policy { clear_after_turns: 2, ..to_the_brim() };
    assert_eq!(cut(run('t'), 1_000, &patient), "u----atatatat");
}

#[test]
fn an_agent_run_keeps_its_task_and_whole_steps() {
    let run = [vec![('u', 50)], repeat(&[('a', 30), ('t', 5), ('t', 5)], 100)].concat();
    let expected = format!("u{}{}", "-".repeat(83 * 3), "att".repeat(17));
    assert_eq!(cut(history(run), 1_000, &Policy::default()), expected);
}

#[test]
fn the_first_exchange_outlasts_later_ones() {
    let chat = |task| {
        [
            vec![('u', task), ('a', 9), ('t', 9), ('a', 20)],
            repeat(&[('u', 100), ('a', 100)], 5),
            vec![('u', 9)],
        ]
    };
    assert_eq!(cut(history(chat(100).concat()), 1_000, &Policy::default()), "u--a----uauauau");
    assert_eq!(cut(history(chat(240).concat()), 1_000, &Policy::default()), "u--a------uauau");
}

#[test]
fn final_results_that_crowd_out_all_else_are_clipped_largest_first() {
    let run = [('u', 50), ('a', 20), ('t', 60), ('a', 20), ('t', 4_000), ('t', 50), ('t', 900)];
    assert_eq!(cut(history(run), 1_000, &Policy::default()), "uata%t%");
}

#[test]
fn a_huge_old_message_does_not_take_earlier_turns_along() {
    let chat = [('u', 20), ('a', 20), ('u', 20), ('a', 20), ('u', 5_000), ('a', 20), ('u', 20)];
    assert_eq!(cut(history(chat), 1_000, &Policy::default()), "uaua%au");
}

#[test]
fn the_newest_system_messages_outlive_their_turns() {
    let chat = [repeat(&[('u', 200), ('a', 200), ('s', 60)], 4), vec![('u', 400)]].concat();
    assert_eq!(cut(history(chat), 1_000, &to_the_brim()), "--------suasu");
}

#[test]
fn a_final_result_above_the_target_leaves_some_history() {
    let run =
        [vec![('u', 10)], repeat(&[('a', 15), ('t', 5)], 12), vec![('a', 10), ('t', 780)]].concat();
    assert_eq!(
        cut(history(run), 1_000, &Policy::default()),
        format!("u{}{}", "-".repeat(14), "at".repeat(6))
    );
}

#[test]
fn a_greeting_goes_before_any_turn() {
    let chat = [('a', 5), ('a', 5), ('u', 50), ('a', 45), ('u', 900)];
    assert_eq!(cut(history(chat), 1_000, &to_the_brim()), "--uau");
}
