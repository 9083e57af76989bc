//! The WGSL functions that shaders share. A shader gets only those that it needs.
//!
//! In each file, a blank line separates items, and an item is one declaration with its comment.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use crate::{AdapterClass, Target};

/// Each item's text, by the name that it declares.
type Items = HashMap<&'static str, &'static str>;

static PORTABLE: LazyLock<Items> = LazyLock::new(|| {
    items(&[
        include_str!("i32.wgsl"),
        include_str!("i64.wgsl"),
        include_str!("f32.wgsl"),
        include_str!("f64.wgsl"),
        include_str!("convert.wgsl"),
        include_str!("transcendental_f32.wgsl"),
        include_str!("transcendental_f64.wgsl"),
        include_str!("blocks.wgsl"),
    ])
});
static NATIVE_I64: LazyLock<Items> = LazyLock::new(|| items(&[include_str!("native_i64.wgsl")]));
static SOFTWARE: LazyLock<Items> = LazyLock::new(|| items(&[include_str!("software.wgsl")]));

fn items(files: &[&'static str]) -> Items {
    let name = |item| {
        let mut words =
            identifiers(item).skip_while(|word| !matches!(*word, "fn" | "const" | "struct" | "var"));
        words.find(|word| !matches!(*word, "fn" | "const" | "struct" | "var" | "workgroup"))
    };
    let paragraphs = files.iter().flat_map(|file| file.split("\n\n"));
    paragraphs.filter_map(|item| Some((name(item)?, item.trim_end()))).collect()
}

/// The words of `wgsl`, apart from those in comments.
fn identifiers(wgsl: &str) -> impl Iterator<Item = &str> {
    let code = wgsl.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
        .filter(|w| !w.is_empty())
}

/// The items that `wgsl` uses, directly or not, in order of name.
pub(crate) fn needed_by(wgsl: &str, target: &Target) -> Vec<&'static str> {
    let overrides = [(target.has_i64, &NATIVE_I64), (target.class == AdapterClass::Software, &SOFTWARE)];
    let layers: Vec<&Items> = overrides
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, items)| &***items)
        .chain([&*PORTABLE])
        .collect();
    let (mut needed, mut unread) = (BTreeSet::new(), vec![wgsl]);
    while let Some(text) = unread.pop() {
        for word in identifiers(text) {
            if let Some((&name, &item)) = layers.iter().find_map(|items| items.get_key_value(word))
                && needed.insert((name, item))
            {
                unread.push(item);
            }
        }
    }
    needed.into_iter().map(|(_, item)| item).collect()
}
