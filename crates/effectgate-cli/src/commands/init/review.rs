//! For `doctor`: the protections that `init` would write for a source, and that its configuration lacks.
//!
//! An upgrade never changes a user's file, and a description may be newer than the file.

use std::collections::BTreeSet;

use effectgate::internal::{Check, Description, Finding, Inspected, Protection, parse_path};
use serde_json::{Map, json};

use super::preset::{Group, Preset, selected};
use super::suppression::{INCOMPLETE, Suppression};

pub(in crate::commands) fn review(source: Inspected) -> Vec<Finding> {
    let Inspected { name, description, mut keys, mut tools } = source;
    let (mut findings, mut lacking) = (Vec::new(), Vec::new());
    if let Ok(Some(mut preset)) = Preset::recognise(&description) {
        preset.fit(&description);
        findings.extend(acting_reads(&name, &description, &preset, &tools));
        lacking = lacking_filters(&description, &preset, &tools);
        preset.protect(&description, &mut tools);
        keys.extend(preset.keys());
    }

    let suppression = Suppression::new(&description, &tools, &keys);
    let known = lacking.iter().flat_map(|it| it.listed("suppress").chain(it.listed("patterns")));
    let open: BTreeSet<_> = known.chain(suppression.paths.keys().map(String::as_str)).collect();
    if !open.is_empty() {
        let message = format!(
            "these secrets in the replies of `{name}` reach agents; add the lines below to its \
             `tools`, and where it has such a key already, add to that key's list"
        );
        let items = open.into_iter().map(str::to_owned).collect();
        let lines = lacking.iter().map(Group::yaml).collect::<String>() + &suppression.yaml();
        findings.push(Finding { items, lines, ..Finding::new(Check::OpenSecret, message) });
    }
    if description.secrets.is_incomplete {
        findings.push(Finding::new(Check::OpenSecret, format!("in `{name}`, {INCOMPLETE}")));
    }
    findings
}

/// The tools that are reads whatever their arguments, where the preset has a `read_when`.
fn acting_reads(
    source: &str,
    description: &Description,
    preset: &Preset,
    tools: &[Protection],
) -> Option<Finding> {
    let (mut items, mut lines) = (Vec::new(), String::new());
    for group in preset.tools.iter().filter(|group| group.set.get("read_when").is_some()) {
        let mut group = group.clone();
        group.keys.retain(|key| operations(description, key).any(|it| tools[it].always_reads));
        if !group.keys.is_empty() {
            lines += &group.yaml();
            items.extend(group.keys);
        }
    }
    let message = format!(
        "every call to these tools of `{source}` is a read, though some requests make {} act; those \
         could flow unasked, for a `read_only` agent too, and be sent twice. Under its `tools`, \
         replace their entries with the lines below",
        preset.name
    );
    let finding = Finding { items, lines, ..Finding::new(Check::ActingRead, message) };
    (!finding.items.is_empty()).then_some(finding)
}

/// The preset's entries for replies, cut down to the paths and patterns that some tool lacks.
fn lacking_filters(description: &Description, preset: &Preset, tools: &[Protection]) -> Vec<Group> {
    let exempting = || preset.tools.iter().filter(|group| group.exempts());
    let files: BTreeSet<_> = exempting().flat_map(|it| selected(description, &it.keys)).collect();
    let lacks = |index: usize, list: &str, text: &str| {
        let Protection { replies, is_exempt, .. } = &tools[index];
        if list == "patterns" {
            return replies.patterns.iter().all(|pattern| pattern.as_str() != text);
        }
        let captured = replies.response.capture.iter().map(|capture| &capture.path);
        let mut hidden = replies.response.suppress.iter().chain(captured);
        !is_exempt
            && !files.contains(&index)
            && parse_path(text).is_ok_and(|path| hidden.all(|it| *it != path))
    };

    let mut lacking = Vec::new();
    for group in &preset.tools {
        let (mut response, mut keys) = (Map::new(), BTreeSet::new());
        for list in ["suppress", "patterns"] {
            let mut texts: Vec<_> = group.listed(list).collect();
            texts.retain(|text| {
                let is_open =
                    |key: &&String| operations(description, key).any(|it| lacks(it, list, text));
                let open: Vec<_> = group.keys.iter().filter(is_open).cloned().collect();
                keys.extend(open.iter().cloned());
                !open.is_empty()
            });
            response.extend((!texts.is_empty()).then(|| (list.to_owned(), json!(texts))));
        }
        if !keys.is_empty() {
            lacking.push(group.with(keys.into_iter().collect(), json!({"response": response})));
        }
    }

    // The new paths would have the files that these give withheld.
    let touched: BTreeSet<_> =
        lacking.iter().flat_map(|it| selected(description, &it.keys)).collect();
    let is_at_risk = |index: usize| {
        touched.contains(&index)
            && !tools[index].is_exempt
            && tools[index].replies.response.is_empty()
    };
    for group in exempting() {
        let keys = group.keys.iter().filter(|key| operations(description, key).any(is_at_risk));
        let group = group.with(keys.cloned().collect(), json!({"response": {"suppress": []}}));
        lacking.extend((!group.keys.is_empty()).then_some(group));
    }
    lacking
}

fn operations(description: &Description, key: &str) -> impl Iterator<Item = usize> + use<> {
    selected(description, &[key]).into_iter()
}
