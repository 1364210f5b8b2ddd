//! Where settings come from, and what a server says when it cannot use them.

use toolfan_blackbox::*;

#[tokio::test]
async fn flags_win_over_variables_and_those_over_the_file() {
    let from_file =
        setup("").config("\u{feff}max_calls = 1\r\n").variable("TOOLFAN_PORT", "tcp://x");
    let from_variable = from_file.clone().variable("TOOLFAN_MAX_CALLS", "2");
    let from_flag = from_variable.clone().flags("--max-calls 3");
    for (setup, limit) in [(from_file, "of 1 "), (from_variable, "of 2 "), (from_flag, "of 3 ")] {
        let service = setup.single().await;
        assert_says(service.caller().await.refusal(turn(["look"; 4])).await.message(), limit);
    }
}

#[tokio::test]
async fn an_error_in_the_file_names_its_key() {
    for (toml, words) in [
        ("max_cals = 3", "max_cals"),
        ("max_calls = 0", "max_calls"),
        ("call_timeout = 30", "call_timeout"),
        ("max_held_bytes = 'plenty'", "max_held_bytes"),
        ("demo = 'perhaps'", "demo"),
        ("\n\nlisten = ", "line 3"),
        ("[server]\nlisten = 'x'", "server"),
        ("[[credentials]]\nrole = 'admin'", "credentials[0].role"),
        ("[[credentials]]\nrole = 'caller'", "token_file"),
        ("[[credentials]]\nrole = 'caller'\ntoken = 'inline'", "token"),
        ("[[credentials]]\nrole = 'caller'\nclient_name = 'a.test'", "tls_client_ca_file"),
        ("[tools.save]\ndescription = 'x'", "effect"),
        ("[tools.save]\neffect = 'write'\nwait = 'long'", "tools.save.wait"),
        ("[tools.save]\neffect = 'write'\ninput_schema = { type = 'text' }", "tools.save"),
        ("tls_cert_file = 'server.pem'", "tls_key_file"),
        ("caller_token_file = 'absent.txt'", "absent.txt"),
    ] {
        let complaint = setup("").config(toml).complaint().await;
        assert_says(&complaint, words);
        assert_eq!(complaint.lines().count(), 1, "{complaint}");
    }
}

#[tokio::test]
async fn a_bad_flag_or_variable_is_named() {
    assert_says(setup("--config absent.toml").complaint().await, "absent.toml");
    assert_says(setup("--call-timeout 0s").complaint().await, "call-timeout");
    assert_says(setup("").variable("TOOLFAN_MAX_TURNS", "many").complaint().await, "max-turns");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_says(setup(&format!("--listen {address}")).complaint().await, &address);
}

#[tokio::test]
async fn without_credentials_it_listens_on_loopback_only() {
    for flag in ["--listen", "--admin-listen"] {
        assert_says(setup(&format!("{flag} 0.0.0.0:0")).complaint().await, "tokens or mTLS");
    }
}

#[tokio::test]
async fn a_token_that_is_weak_or_shared_is_refused_and_not_shown() {
    let setup = setup("--caller-token-file callers --worker-token-file workers");
    let shared = "the-same-for-both-roles";
    for (callers, workers, words) in
        [("hunter2", "", "16"), (shared, shared, "another"), ("", "", "no token")]
    {
        setup.write("callers", callers);
        setup.write("workers", workers);
        let complaint = setup.complaint().await;
        assert_says(&complaint, words);
        assert!(!complaint.contains("hunter2") && !complaint.contains(shared));
    }
}
