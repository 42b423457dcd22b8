//! Finds what earlier releases stored, and has the core rewrite it.

use redis::aio::MultiplexedConnection;
use redis::{AsyncTypedCommands, RedisResult};
use serde_json::Value;

/// The keys of versions 0.1 and 0.2.
const OLD_PREFIX: &str = "trimtab:v1:";
/// How many keys Redis looks at for each answer, and how many answers are asked for.
const KEYS_A_PAGE: usize = 500;
const MAX_PAGES: usize = 20_000;

/// The contents of a state file of format `version`, in the current format.
pub(super) fn file(mut contents: Value, version: u32) -> Value {
    if let Some(learned) = contents.get_mut("learned").filter(|_| version == 1) {
        trimtab_core::migrate_snapshot(learned);
    }
    contents
}

/// Copies the old keys to `prefix`, unless that has a hash key already. The old ones are left to
/// expire, since old replicas may still be using them.
pub(super) async fn redis(connection: &mut MultiplexedConnection, prefix: &str) -> RedisResult<()> {
    let old_key = format!("{OLD_PREFIX}key");
    if connection.exists(format!("{prefix}key")).await? || !connection.exists(&old_key).await? {
        return Ok(());
    }
    let mut cursor = 0_u64;
    for _ in 0..MAX_PAGES {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(format!("{OLD_PREFIX}*")).arg("COUNT").arg(KEYS_A_PAGE);
        let mut names: Vec<String>;
        (cursor, names) = scan.query_async(connection).await?;
        names.retain(|name| *name != old_key);
        copy(connection, &names, prefix).await?;
        if cursor == 0 {
            break;
        }
    }
    // The hash key goes last, so that a copy which is interrupted starts again.
    copy(connection, &[old_key], prefix).await
}

async fn copy(
    connection: &mut MultiplexedConnection,
    names: &[String],
    prefix: &str,
) -> RedisResult<()> {
    if names.is_empty() {
        return Ok(());
    }
    let (mut reads, mut writes) = (redis::pipe(), redis::pipe());
    names.iter().for_each(|name| _ = reads.get(name).pttl(name));
    let found: Vec<(Option<Vec<u8>>, i64)> = reads.query_async(connection).await?;
    for (name, (value, milliseconds)) in names.iter().zip(found) {
        let Some(value) = value else { continue };
        writes.cmd("SET").arg(name.replacen(OLD_PREFIX, prefix, 1)).arg(upgraded(value)).arg("NX");
        if milliseconds > 0 {
            writes.arg("PX").arg(milliseconds);
        }
    }
    if writes.is_empty() { Ok(()) } else { writes.exec_async(connection).await }
}

fn upgraded(value: Vec<u8>) -> Vec<u8> {
    match serde_json::from_slice(&value) {
        Ok(mut record @ Value::Object(_)) => {
            trimtab_core::migrate_record(&mut record);
            record.to_string().into()
        }
        _ => value,
    }
}
