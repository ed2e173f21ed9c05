//! The Markdown, as a GitHub-flavoured renderer reads it.

use comrak::nodes::NodeValue;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::harness::seeded;
use crate::support::{Project, cluster, node};

/// What is outside code: the text, and each piece of markup that is not plain structure.
fn outside_code(markdown: &str) -> (String, Vec<String>) {
    let mut options = comrak::Options::default();
    (options.extension.table, options.extension.autolink, options.extension.strikethrough) = (true, true, true);
    let arena = comrak::Arena::new();
    let (mut text, mut markup) = (String::new(), Vec::new());
    for node in comrak::parse_document(&arena, markdown, &options).descendants() {
        match &node.data.borrow().value {
            NodeValue::Text(words) => text += words,
            NodeValue::HtmlInline(html) => markup.push(html.clone()),
            NodeValue::HtmlBlock(html) => markup.push(html.literal.trim().to_owned()),
            NodeValue::CodeBlock(block) => markup.push(format!("```{}", block.info)),
            NodeValue::Link(_) | NodeValue::Image(_) | NodeValue::Strikethrough(_) | NodeValue::BlockQuote => {
                markup.push("foreign".into())
            }
            NodeValue::Heading(_) | NodeValue::TableCell | NodeValue::Item(_) => markup.push("block".into()),
            _ => {}
        }
    }
    (text, markup)
}

#[test]
fn a_large_plan_fits_any_budget_with_its_folds_closed() {
    let project = Project::new(&cluster(3, 2000));
    project.commit();
    let agents = (1..=1500).map(|n| {
        node(&format!("w-{n}"), &format!("w-{n}.example.com"), &format!("k3s.kubelet-arg = [\"max-pods={n}\"]"))
    });
    project.set(&(cluster(3, 0) + &agents.collect::<String>()));
    for (flag, budget) in [("", 60_000), ("--max-bytes 8000", 8000), ("--max-bytes 1000", 1000)] {
        let markdown = project.ok(&format!("plan --against HEAD --format markdown {flag}")).stdout;
        assert!(markdown.len() <= budget, "{} bytes", markdown.len());
        let (text, markup) = outside_code(&markdown);
        assert!(markdown.lines().next().unwrap().contains("1500 to change, 500 to remove; **destroys 500 nodes**"));
        assert!(text.contains("Destroyed: 500 nodes") && text.ends_with("is whole."), "{markdown}");
        let count = |start| markup.iter().filter(|piece| piece.starts_with(start)).count();
        assert_eq!(count("<details"), count("</details"));
        assert_eq!(budget == 60_000, markdown.split("<details").next().unwrap().matches("is wiped").count() == 500);
        assert_eq!(budget == 60_000, markdown.contains("1500 agents: restart") && count("```diff") > 0);
    }
}

/// A saved plan with `text` in every place that a user's or a host's words can reach.
fn with_text(saved: &Value, text: &str) -> String {
    let mut saved = saved.clone();
    let (plan, sentence) = (&mut saved["plan"], format!("so {text} it is"));
    let diff =
        json!({ "file": text, "lines": [{ "change": "same", "text": text }, { "change": "added", "text": text }] });
    plan["warnings"] = json!([sentence]);
    plan["blocked"] = json!([{ "node": null, "cause": text }]);
    plan["drift"] = json!([{ "node": "w-1", "what": sentence, "diff": diff }]);
    for (key, value) in
        [("host", json!(text)), ("steps", json!([text])), ("diffs", json!([diff])), ("lost_volumes", json!([text]))]
    {
        plan["nodes"][0][key] = value;
    }
    saved.to_string()
}

#[test]
fn no_text_becomes_markup_a_mention_or_an_escape_code() {
    let project = Project::applied(&cluster(1, 1));
    project.remove("w-1");
    project.ok("plan --out saved");
    let saved: Value = serde_json::from_str(&project.read("saved")).unwrap();
    let show = |text: &str, format: &str| {
        project.write("saved", with_text(&saved, text));
        project.shell(&format!("CLICOLOR_FORCE=1 \"$CLUSTERPLAN\" show saved --format {format}")).exits(0).stdout
    };
    let (_, expected) = outside_code(&show("plain", "markdown"));
    let pieces = r"(@team|#12|```|`|\||\\|</details>|<img src=x>|\[a\]\(b\)|www\.example\.com|~~x~~|\n|\r|\n# |\x1b\[2J|:smile:|\$x\$|&#64;| |a|\(|\)|\.){1,8}";
    proptest!(seeded(150), |(text in pieces)| {
        let markdown = show(&text, "markdown");
        let (words, markup) = outside_code(&markdown);
        prop_assert_eq!(&markup, &expected, "{}", markdown);
        prop_assert!(!words.contains(['@', '#', '$', '`']) && !words.contains(":smile:"), "{}", markdown);
        prop_assert!(!show(&text, "text").contains("\x1b[2J"));
    });
}
