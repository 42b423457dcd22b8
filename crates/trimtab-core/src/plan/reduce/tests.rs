use super::*;
use crate::plan::entry::Standing;
use crate::types::transcript::Role;

const CLEARED: f64 = 10.0;

/// Roles by their initial. A `t` is a result of the step before it, and a `k` one that is never
/// cleared. An `m` is markup in the user's role, an `o` a message of the opening, and a `d` a decision.
fn history(messages: impl IntoIterator<Item = (char, u32)>) -> Vec<Entry> {
    let mut step = 0;
    let entry = |(index, (initial, cost)): (usize, (char, u32))| {
        let (role, priority) = match initial {
            's' => (Role::System, Priority::InForce),
            'u' | 'm' => (Role::User, Priority::History),
            'o' => (Role::User, Priority::Opening),
            'a' => (Role::Assistant, Priority::History),
            'd' => (Role::Tool, Priority::Decision),
            _ => (Role::Tool, Priority::History),
        };
        step = if role == Role::Tool { step } else { index };
        let standing = Standing { opens_turn: "uo".contains(initial), ..Standing::default() };
        let (may_clear, cost) = (initial == 't', cost.into());
        Entry { role, standing, step, call: None, priority, may_clear, fate: Fate::Kept, cost }
    };
    let mut entries: Vec<Entry> = messages.into_iter().enumerate().map(entry).collect();
    let newest_user = entries.iter().rposition(|entry| entry.role == Role::User);
    for index in (step..entries.len()).chain(newest_user) {
        entries[index].priority = Priority::Needed;
    }
    entries
}

fn repeat(messages: &[(char, u32)], times: usize) -> Vec<(char, u32)> {
    messages.repeat(times)
}

fn cut(entries: Vec<Entry>, budget: u32, policy: &Policy) -> String {
    cut_in_turn(entries, &[budget], policy)
}

/// Cuts to each budget, starting from what the one before has left. The result has one character an
/// entry: its role's initial if kept, `-` dropped, `_` cleared, `%` clipped.
fn cut_in_turn(mut entries: Vec<Entry>, budgets: &[u32], policy: &Policy) -> String {
    let whole: Vec<f64> = entries.iter().map(|entry| entry.cost).collect();
    let price = |index: usize, fate| match fate {
        Fate::Kept => whole[index],
        // As with real text, nothing very short can be clipped.
        Fate::Clipped(share) => (whole[index] * f64::from(share)).max(30.0),
        Fate::Cleared => CLEARED,
        Fate::Dropped => 0.0,
    };
    for budget in budgets.iter().copied().map(f64::from) {
        let limits = Limits {
            budget,
            trim_to: policy.trim_to.unwrap_or(0.75),
            room: budget,
            ceiling: budget,
            beyond_cap: None,
            is_lean: false,
            notes: 0.0,
            user_clip: None,
            may_risk: false,
        };
        reduce(&mut entries, limits, policy, &price);
        assert!(entries.iter().enumerate().all(|(index, it)| it.cost == price(index, it.fate)));
    }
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
    Policy { trim_to: Some(1.0), keep_first: false, margin: 0.0, ..Policy::default() }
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
    assert_eq!(cut(history(run), 200_000, &to_the_brim()), "u--a_atatatatatat");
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
            vec![('o', task), ('a', 9), ('t', 9), ('a', 20)],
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
fn system_messages_outlive_their_turns() {
    let chat = [repeat(&[('u', 200), ('a', 200), ('s', 60)], 4), vec![('u', 400)]].concat();
    assert_eq!(cut(history(chat), 1_000, &to_the_brim()), "--s--s--s--su");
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
    let chat = [('a', 50), ('a', 50), ('u', 50), ('a', 45), ('u', 900)];
    assert_eq!(cut(history(chat), 1_000, &to_the_brim()), "--uau");
}

#[test]
fn a_later_cut_goes_on_from_an_earlier_one() {
    let run = || history([vec![('u', 10)], repeat(&[('a', 10), ('t', 190)], 6)].concat());
    assert_eq!(cut_in_turn(run(), &[1_000, 2_000], &to_the_brim()), "ua_a_atatatat");
    assert_eq!(cut_in_turn(run(), &[1_000, 500], &to_the_brim()), "ua_a_a_a_atat");
    assert_eq!(cut_in_turn(run(), &[1_000, 500, 230], &to_the_brim()), "u--------a_at");
}

#[test]
fn each_priority_goes_only_once_those_below_it_have() {
    let run = || {
        history([
            ('o', 20),
            ('s', 20),
            ('a', 5),
            ('d', 20),
            ('a', 5),
            ('m', 20),
            ('a', 5),
            ('u', 20),
        ])
    };
    let seen = [115, 95, 69, 39].map(|budget| cut(run(), budget, &to_the_brim()));
    assert_eq!(seen, ["usatauau", "usat--au", "us----au", "-------u"]);
}
