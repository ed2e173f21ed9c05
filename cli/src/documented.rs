//! Every command line in the docs and in the help is one that the program takes.

use clap::{CommandFactory, Parser};

use crate::Cli;

fn help_of(command: &clap::Command) -> String {
    let own = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command.get_subcommands().fold(own, |all, command| format!("{all}\n{}", help_of(command)))
}

#[test]
fn every_documented_command_line_is_accepted() {
    let pages = std::fs::read_dir("../docs").unwrap().map(|entry| entry.unwrap().path()).chain(["../README.md".into()]);
    let pages: Vec<String> = pages.filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    let blocks =
        pages.iter().flat_map(|page| page.split("```sh\n").skip(1)).filter_map(|rest| rest.split("```").next());
    let text = blocks.collect::<String>() + &help_of(&Cli::command());
    let commands = text.lines().flat_map(|line| line.trim().split("  ").next().unwrap().split(['|', '&', '>', '#']));
    let commands: Vec<_> = commands.map(str::trim).filter(|command| command.starts_with("clusterplan ")).collect();
    assert!(commands.len() > 25, "{commands:?}");
    for command in commands {
        Cli::try_parse_from(shlex::split(command).unwrap()).unwrap_or_else(|error| panic!("{command}\n{error}"));
    }
}
