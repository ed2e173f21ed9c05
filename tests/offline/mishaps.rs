//! A full disk, a damaged file, a closed pipe or a bad connection gives a clear error, and loses nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::plugins::plugin;
use crate::support::{Project, Ran, cluster};

const STATE: &str = ".clusterplan/simulator.sqlite";

/// No file grows past this many blocks of 512 bytes, as on a disk that fills up.
fn with_room(project: &Project, blocks: u32, arguments: &str) -> Ran {
    project.shell(&format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$CLUSTERPLAN\" {arguments}"))
}

#[test]
fn a_full_disk_leaves_no_half_of_a_file() {
    let project = Project::simulated("");
    project.shell("rm cluster.toml").exits(0);
    with_room(&project, 0, "init").exits(1).says("cannot write cluster.toml");
    project.ok("init");
    project.set(&cluster(1, 1));

    // An empty .gitignore would let keys and snapshots be committed.
    with_room(&project, 0, "plan --simulate").exits(1).says("cannot write");
    project.ok("plan --out saved");
    assert_eq!(project.read(".clusterplan/.gitignore"), "*\n");

    let reviewed = project.read("saved");
    project.set(&cluster(1, 1000));
    with_room(&project, 66, "plan --simulate --no-refresh --out saved").exits(1).says("cannot write saved");
    assert_eq!(project.read("saved"), reviewed);
    project.shell("\"$CLUSTERPLAN\" show saved >/dev/full").exits(1).says("cannot write the output: No space left");
}

#[test]
fn an_apply_stops_where_its_journal_cannot_be_written_and_is_picked_up() {
    let stops = [1, 16, 66, 100, 140, 180].map(|blocks| {
        let project = Project::simulated(&cluster(3, 2));
        let ran = with_room(&project, blocks, "apply --simulate --yes").exits(1).says("cannot use the state file");
        let again = project.apply();
        let has_founded = |ran: &Ran| ran.stderr.contains("done   init-server/");
        assert_ne!(has_founded(&ran), has_founded(&again), "{}{}", ran.all(), again.all());
        has_founded(&ran)
    });
    assert!(stops.contains(&true) && stops.contains(&false), "{stops:?}");
}

#[test]
fn a_state_file_that_cannot_be_used_is_left_as_it_is_and_can_be_done_without() {
    let project = Project::applied(&cluster(1, 1));
    let read = || std::fs::read(project.path(STATE)).unwrap();
    let intact = read();
    let with_version = |version: u32| {
        project.write(STATE, &intact);
        rusqlite::Connection::open(project.path(STATE)).unwrap().pragma_update(None, "user_version", version).unwrap();
        read()
    };
    for (bytes, words) in [
        (b"this is some other file".repeat(50), "move it away: only history is lost"),
        (intact[..5000].to_vec(), "move it away: only history is lost"),
        (with_version(99), "a newer clusterplan wrote the state file"),
        (with_version(0), "another program's database"),
    ] {
        project.write(STATE, &bytes);
        for command in ["plan", "apply --yes", "history"] {
            project.run(command).exits(1).says("simulator.sqlite").says(words);
        }
        assert!(read() == bytes, "{words}");
    }
    project.shell(&format!("rm {STATE}")).exits(0);
    project.ok("plan --detailed-exitcode");

    project.write(".clusterplan/fingerprint.key", "");
    project.run("plan").exits(1).says("fingerprint.key: it is empty");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_never_an_apply_halfway() {
    let project = Project::simulated(&cluster(3, 1));
    let closed = || std::io::pipe().unwrap().1;
    for command in ["plan", "plan --format json", "graph", "schema", "validate", "apply --yes"] {
        let ran = Ran::from(project.command(command).stdout(closed()).output().unwrap());
        assert_eq!((ran.code, ran.stderr.as_str()), (1, ""), "{command}");
    }
    project.ok("plan").says("4 to add");
    Ran::from(project.command("apply --yes").stderr(closed()).output().unwrap()).exits(0);
    project.ok("plan --detailed-exitcode");
}

#[test]
fn a_host_that_hangs_is_unknown_and_nothing_is_built_without_it() {
    // It takes connections, and never says a word.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new(&cluster(1, 0));
    project.edit("cp-1.example.com", &silent.local_addr().unwrap().to_string());
    project.edit("[nodes]", "ssh = { config = \"config\", known_hosts = \"known\" }\n[nodes]");
    project.write("config", "ConnectTimeout 1\nIdentityAgent none\n");
    project.run("plan").exits(1).says("cp-1: no SSH session").says("timed out").says("0 to add");
}

#[test]
fn more_hosts_are_reached_than_the_shell_allows_open_files() {
    let silent: Vec<_> = (0..40).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let project = Project::new(&cluster(1, 39));
    project.edit("[nodes]", "ssh = { config = \"config\", known_hosts = \"known\" }\n[nodes]");
    project.write("config", "ConnectTimeout 1\nIdentityAgent none\n");
    let names = ["cp-1".into()].into_iter().chain((1..).map(|number| format!("w-{number}")));
    for (name, host) in names.zip(&silent) {
        project.edit(&format!("\"{name}.example.com"), &format!("\"{}", host.local_addr().unwrap()));
    }
    project.shell("ulimit -Sn 32; \"$CLUSTERPLAN\" plan").exits(1).says("timed out").never_says("open files");
}

#[test]
fn a_download_that_is_cut_short_or_endless_is_not_kept() {
    let manifest = "{ apiVersion: v1, kind: ConfigMap, metadata: { name: fetched } }\n";
    let whole = format!("Content-Length: {}\r\n\r\n{manifest}", manifest.len());
    let replies = [
        whole[..whole.len() - 9].to_owned(),
        format!("\r\n{}", "#".repeat((16 << 20) + 1)),
        // With no length, only the digest can tell.
        format!("\r\n{}", &manifest[..20]),
        whole,
    ];
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = plugin("echo '{\"machines\": []}'");
    project.write("manifest", manifest);
    let sha256 = &project.shell("sha256sum manifest").exits(0).stdout[..64];
    project.append(&format!("[stacks.s]\nurl = \"http://{}/\"\nsha256 = \"{sha256}\"\n", server.local_addr().unwrap()));
    std::thread::spawn(move || {
        for reply in replies {
            let (mut client, _) = server.accept().unwrap();
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            drop(client.write_all(format!("HTTP/1.1 200 OK\r\n{reply}").as_bytes()));
        }
    });
    for words in ["it was cut short", "larger than 16 MiB"] {
        project.run("plan").exits(1).says(words);
        assert_eq!(project.path(".clusterplan/cache/manifests").read_dir().unwrap().count(), 0);
    }
    project.run("plan").exits(1).says("its SHA-256 is");
    project.ok("plan").says("+ ConfigMap default/fetched");
}
