//! The command line, as a person or a script uses it. `TOOLFAN_BIN` names another binary to test.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
};

const ADD_DAYS: &str =
    r#"[{"type":"tool_use","id":"c0","name":"add_days","input":{"date":"2025-03-12","days":50}}]"#;

/// `arguments` are separated by spaces, and paths count from the folder of example turns.
fn toolfan(arguments: &str) -> Command {
    let binary = env::var_os("TOOLFAN_BIN").unwrap_or(env!("CARGO_BIN_EXE_toolfan").into());
    let mut command = Command::new(fs::canonicalize(binary).unwrap());
    for (name, _) in env::vars() {
        if ["TOOLFAN_", "OTEL_", "RUST_LOG"].iter().any(|prefix| name.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/turns"));
    command.args(arguments.split_whitespace());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
struct Ended {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn start(command: &mut Command, input: impl AsRef<[u8]>) -> Child {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    child
}

fn wait(child: Child) -> Ended {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ended { succeeded: output.status.success(), stdout, stderr }
}

fn run(arguments: &str, input: impl AsRef<[u8]>) -> Ended {
    wait(start(&mut toolfan(arguments), input))
}

impl Ended {
    /// It succeeded, and stdout is a reply with so many results and nothing else.
    #[track_caller]
    fn assert_reply(&self, results: usize, words: &str) {
        assert!(self.succeeded, "{self:?}");
        assert!(self.stdout.starts_with('[') && self.stdout.ends_with("]\n"), "{self:?}");
        assert_eq!(self.stdout.matches(r#""tool_result""#).count(), results, "{self:?}");
        assert!(self.stdout.contains(words), "{self:?}");
    }

    #[track_caller]
    fn assert_complaint(&self, words: &str) {
        assert!(!self.succeeded && self.stdout.is_empty(), "{self:?}");
        assert!(self.stderr.lines().count() == 1 && self.stderr.contains(words), "{self:?}");
    }
}

/// A server with the demo tools, which ends when its stdin is dropped.
fn serve(token_file: Option<&Path>) -> (Child, String) {
    let ports = "--listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
    let mut command = toolfan(&format!("serve --demo --exit-with-stdin {ports}"));
    command.envs(token_file.map(|file| ("TOOLFAN_CALLER_TOKEN_FILE", file)));
    let mut server = command.spawn().unwrap();
    let first_line =
        BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (server, first_line.strip_prefix("listening on ").unwrap().to_owned())
}

#[test]
fn the_demo_needs_nothing_and_compares_with_a_run_one_by_one() {
    let demo = run("demo", "");
    demo.assert_reply(3, "P-40417");
    assert!(!demo.stdout.contains("is_error"), "{demo:?}");
    for words in ["get_project_status", "get_site_weather", "one by one", "its slowest call"] {
        assert!(demo.stderr.contains(words), "{demo:?}");
    }
}

#[test]
fn the_example_batch_gives_one_result_with_both_dates() {
    let batch = run("demo batch.json", "");
    batch.assert_reply(1, "2025-05-01");
    assert!(batch.stdout.find("2025-05-01") < batch.stdout.find("2025-06-20"), "{batch:?}");
}

#[test]
fn run_and_tools_reach_a_server_that_then_ends_with_its_stdin() {
    let (server, address) = serve(None);
    run(&format!("run batch.json --server http://{address}"), "").assert_reply(1, "2025-06-20");
    wait(start(toolfan("run -").env("TOOLFAN_SERVER", &address), ADD_DAYS))
        .assert_reply(1, "2025-05-01");
    let table = run(&format!("tools --server {address}"), "").stdout;
    assert!(
        table.lines().any(|row| row.starts_with("add_days") && row.contains("read")),
        "{table}"
    );
    let json = run(&format!("tools --server {address} --json --batch"), "").stdout;
    assert!(json.starts_with('[') && json.contains("input_schema") && json.contains("batch_tool"));
    assert!(wait(server).succeeded);
}

#[test]
fn a_turn_whose_calls_fail_is_still_answered() {
    run("run - --demo", ADD_DAYS.replace("add_days", "add_dais")).assert_reply(1, "add_days");
    run("run - --demo --call-timeout 1ms", ADD_DAYS).assert_reply(1, "timed out");
    run("run - --demo --allow get_*", ADD_DAYS).assert_reply(1, "unknown tool");
    run("run - --demo", "[]").assert_reply(0, "[]");
}

#[test]
fn a_byte_order_mark_is_understood() {
    let marked = format!("\u{feff}{ADD_DAYS}\r\n");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("marked.json");
    for bytes in [marked.into_bytes(), utf16] {
        fs::write(&file, bytes).unwrap();
        wait(start(toolfan("run --demo").arg(&file), "")).assert_reply(1, "2025-05-01");
    }
}

#[test]
fn what_cannot_be_run_gets_one_clear_line() {
    run("run absent.json --demo", "").assert_complaint("absent.json");
    run("demo absent.json", "").assert_complaint("absent.json");
    run("run - --demo", "{\n\"content\": [oops").assert_complaint("line 2");
    run("run - --demo", b"[\xff]").assert_complaint("standard input");
    run("run batch.json --config absent.toml", "").assert_complaint("absent.toml");
}

#[test]
fn a_server_that_is_down_gets_one_clear_line() {
    // The near end of a connection has a port that is taken, and on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let address = connection.local_addr().unwrap().to_string();
    for command in ["run batch.json", "tools"] {
        run(&format!("{command} --server {address}"), "").assert_complaint(&address);
    }
}

#[test]
fn a_token_is_taken_from_the_environment_and_a_refusal_is_explained() {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("caller-tokens");
    fs::write(&file, "the-token-of-callers").unwrap();
    let (server, address) = serve(Some(&file));
    let command = format!("run batch.json --server {address}");
    run(&command, "").assert_complaint("token");
    let with_token = start(toolfan(&command).env("TOOLFAN_TOKEN", "the-token-of-callers"), "");
    wait(with_token).assert_reply(1, "2025-05-01");
    assert!(wait(server).succeeded);
}

#[test]
fn control_characters_of_a_turn_never_reach_the_terminal() {
    let ended = run(
        "run - --demo",
        ADD_DAYS.replace("add_days", r"\u001b[2J\u009b2J").replace("c0", r"\u001b[1m"),
    );
    ended.assert_reply(1, "unknown tool");
    assert!(!(ended.stdout + &ended.stderr).contains(['\u{1b}', '\u{9b}']));
}

#[cfg(unix)]
#[test]
fn an_interrupt_cancels_the_turn_and_still_prints_its_reply() {
    let call = |id| {
        format!(
            r#"{{"type":"tool_use","id":"c{id}","name":"get_permit_state","input":{{"permit_id":"P"}}}}"#
        )
    };
    let turn = format!("[{}]", (0..60).map(call).collect::<Vec<_>>().join(","));
    let mut child = start(&mut toolfan("run - --demo --policy sequential"), turn);
    let mut progress = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().contains("get_permit_state")));
    let interrupt = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    wait(child).assert_reply(60, "cancelled");
}
