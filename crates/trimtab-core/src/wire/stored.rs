//! Finds where a request refers to something that the server has stored, such as a file.
//!
//! It does not use the reader, which stops at the first thing that it cannot fit. Keys are compared
//! as the most lenient server would: without escapes, and in any letter case.

use crate::base::escape;
use crate::base::json::{Cursor, Result};

/// The endpoints that hold what this JSON refers to, such as `files`. Each is named once.
pub fn stored_references(json: &[u8]) -> Result<Vec<&'static str>> {
    let (mut cursor, mut found) = (Cursor::new(json), Vec::new());
    cursor.object(|cursor, key| {
        let key = plain(key);
        let is_object = cursor.peek() == b'{';
        let endpoint = match &key[..] {
            b"previous_response_id" => "responses",
            b"conversation" => "conversations",
            b"prompt" if is_object => "prompts",
            b"thread" if is_object => "threads",
            b"container" => "containers",
            b"input" if cursor.peek() == b'[' => {
                return cursor.array(|item| part(item, true, &mut found));
            }
            _ => return member(cursor, &key, &mut found),
        };
        note(cursor.is_set()?.then_some(endpoint), &mut found);
        Ok(())
    })?;
    cursor.finish().map(|()| found)
}

/// `is_item` for an entry of a list of input items, where an id alone is a reference.
fn part(cursor: &mut Cursor, is_item: bool, found: &mut Vec<&'static str>) -> Result<()> {
    if cursor.peek() == b'[' {
        return cursor.array(|element| part(element, false, found));
    }
    let (mut has_id, mut has_kind) = (false, false);
    cursor.members(|cursor, key| {
        let key = plain(key);
        match &key[..] {
            b"id" => has_id = true,
            b"type" | b"role" => {
                let kind = plain(cursor.clone().word()?);
                has_kind |= !kind.is_empty();
                note((kind == b"item_reference").then_some("responses"), found);
            }
            _ => {}
        }
        member(cursor, &key, found)
    })?;
    note((is_item && has_id && !has_kind).then_some("responses"), found);
    Ok(())
}

fn member(cursor: &mut Cursor, key: &[u8], found: &mut Vec<&'static str>) -> Result<()> {
    let endpoint = match key {
        b"file_id" | b"file_ids" => "files",
        b"vector_store_ids" => "vector_stores",
        b"container_id" => "containers",
        b"container" if cursor.peek() == b'"' => "containers",
        b"audio" if cursor.member("id").is_some() => "audio",
        b"skill_id" => "skills",
        b"cached_content" | b"cachedcontent" => "cachedContents",
        // These hold the client's own words, or tell of an earlier reply. The server looks nothing up.
        b"input" | b"arguments" | b"parameters" | b"input_schema" | b"output_schema"
        | b"schema" | b"format" | b"input_examples" | b"metadata" | b"annotations"
        | b"citations" => {
            return cursor.skip();
        }
        _ => return part(cursor, false, found),
    };
    note(cursor.is_set()?.then_some(endpoint), found);
    Ok(())
}

fn note(endpoint: Option<&'static str>, found: &mut Vec<&'static str>) {
    found.extend(endpoint.filter(|it| !found.contains(it)));
}

fn plain(word: &[u8]) -> Vec<u8> {
    let mut word = escape::unescaped(word);
    word.make_ascii_lowercase();
    word
}
