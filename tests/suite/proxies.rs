//! Behind nginx and Apache, over TLS, and out through a proxy.

use std::net::{SocketAddr, TcpStream};

use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, run, until};

use crate::assert_outcome;
use crate::outside::{assert_xibos_client_works, openssl};

const TOKEN: &str = "0123456789abcdef0123";

fn serving(process: Process, address: SocketAddr) -> (Process, SocketAddr) {
    until("the web server listens", || TcpStream::connect(address).ok());
    (process, address)
}

/// Passes `/xmr` to the relay's WebSocket port, and the rest to `cms`.
pub fn nginx(sandbox: &Sandbox, relay: &Relay, cms: SocketAddr, is_secure: bool) -> (Process, SocketAddr) {
    make_certificate(sandbox);
    let tls = if is_secure { "ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem" } else { "" };
    nginx_with(sandbox, relay, tls, &format!("proxy_pass http://{cms};"))
}

/// The same, but the rest comes from the folder `www`, and is logged in `store.log`.
pub fn nginx_for_store(sandbox: &Sandbox, relay: &Relay) -> (Process, SocketAddr) {
    nginx_with(sandbox, relay, "", "root www; access_log store.log;")
}

fn nginx_with(sandbox: &Sandbox, relay: &Relay, tls: &str, rest: &str) -> (Process, SocketAddr) {
    let (address, displays) = (sandbox.free_address(), relay.address("display_ws"));
    let config = format!(
        "daemon off; master_process off; user root; pid nginx.pid; events {{}}
         http {{ access_log off; client_body_temp_path bodies; proxy_buffering off; server {{ listen {address} {tls};
             proxy_http_version 1.1;
             proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header Upgrade $http_upgrade;
             proxy_set_header Connection upgrade;
             location /xmr {{ proxy_pass http://{displays}; }}
             location / {{ {rest} }}
         }} }}"
    );
    let mut command = sandbox.command("/usr/sbin/nginx");
    command.args(["-e", "stderr", "-p", ".", "-c"]).arg(sandbox.write("nginx.conf", config));
    serving(Process::start(&mut command), address)
}

fn apache(sandbox: &Sandbox, directives: &str) -> (Process, SocketAddr) {
    let modules = ["mpm_event", "authz_core", "proxy", "proxy_http", "proxy_wstunnel", "proxy_connect"];
    let modules = modules
        .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"))
        .concat();
    let address = sandbox.free_address();
    let config = format!(
        "{modules}ServerName test\nListen {address}\nPidFile apache.pid\nErrorLog apache.log\n{directives}\n"
    );
    let mut command = sandbox.command("/usr/sbin/apache2");
    command.args(["-X", "-d", ".", "-f"]).arg(sandbox.write("apache.conf", config));
    serving(Process::start(&mut command), address)
}

#[test]
#[ignore = "needs nginx, Node, Xibo's client and php-curl"]
fn xibos_websocket_client_works_behind_nginx() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (_nginx, address) = nginx(&sandbox, &relay, relay.address("cms_http"), false);
    assert_xibos_client_works(&sandbox, &relay, &format!("ws://{address}/xmr"));
}

#[test]
#[ignore = "needs Apache, Node, Xibo's client and php-curl"]
fn xibos_websocket_client_works_behind_apache() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let (_apache, address) = apache(&sandbox, &format!("ProxyPass /xmr {}", relay.url("display_ws")));
    assert_xibos_client_works(&sandbox, &relay, &format!("ws://{address}/xmr"));
}

/// Makes `ca.pem`, and with it `cert.pem` and `key.pem` for the site's address.
pub fn make_certificate(sandbox: &Sandbox) {
    let new_key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(sandbox, &format!("{new_key} -subj /CN=authority -keyout ca.key -out ca.pem"));
    let extensions = format!("-addext subjectAltName=IP:{} -addext basicConstraints=CA:FALSE", sandbox.ip);
    openssl(
        sandbox,
        &format!(
            "{new_key} -subj /CN=relay -CA ca.pem -CAkey ca.key {extensions} -keyout key.pem -out cert.pem"
        ),
    );
}

#[test]
#[ignore = "needs nginx, Apache and openssl"]
fn the_main_loop_needs_only_https_through_a_proxy() {
    let sandbox = Sandbox::default();
    sandbox.write("token", TOKEN);
    let relay = Relay::start(&sandbox, &["--cms-token-file", "token"]);
    let (_nginx, front) = nginx(&sandbox, &relay, relay.address("cms_http"), true);
    let (proxy, proxy_address) =
        apache(&sandbox, &format!("ProxyRequests On\nAllowCONNECT {}", front.port()));
    let environment = [
        ("SSL_CERT_FILE", sandbox.path("ca.pem").display().to_string()),
        ("HTTPS_PROXY", format!("http://{proxy_address}")),
    ];

    let cli = Cli::init_at(&sandbox, &format!("https://x:{TOKEN}@{front}"), &format!("wss://{front}/xmr"));
    cli.run("invite").fails_with("UnknownIssuer");
    let beckon = |words| run(cli.command(words).envs(environment.clone()));
    let agent = Agent::new(&sandbox, "lobby", Agent::RECORDER);
    let join = ["join", &beckon("invite").ok(), "--name", "lobby", "--deadline", "2m"];
    run(agent.command(&join).envs(environment.clone())).ok();
    let running = Process::start(agent.run_command().envs(environment.clone()));
    assert_outcome(
        &beckon("send command note --all --wait --json").exits(0).json()["displays"][0],
        "done",
        "",
    );

    // Only if both really went through the proxy does its end matter.
    drop(proxy);
    running.wait_for("offline");
    beckon("invite").fails_with("cannot reach the relay");
}
