import NetQueueArguments
import NetQueueCore

// curl's options that have no effect here, and those that are refused.

extension Option {
    /// Ignored by send, whose redirects the daemon follows. fetch defines working options of the same names.
    static let redirecting = [
        Option("location", short: "L", "The redirects that are safe are always followed"),
        Option("max-redirs", value: "N", "See redirect_origins in netqueue.toml"),
        Option("proto-redir", value: "LIST", "See redirect_origins in netqueue.toml"),
    ]

    /// Accepted and ignored, so that existing curl command lines keep working.
    static let ignored: [Option] = [
        Option("retry", value: "N", "The daemon retries a job; see --max-attempts"),
        Option("retry-delay", value: "SECONDS", "See backoff_min in netqueue.toml"),
        Option("retry-max-time", value: "SECONDS", "See --expire"),
        Option("retry-all-errors", "See --retry-on"),
        Option("retry-connrefused", "A job waits for a server that is down"),

        Option("connect-timeout", value: "SECONDS", "See connect_timeout in netqueue.toml"),
        Option("speed-time", short: "y", value: "SECONDS", "See timeout in netqueue.toml"),
        Option("speed-limit", short: "Y", value: "N", "See timeout in netqueue.toml"),
        Option("limit-rate", value: "SPEED", "See bandwidth in netqueue.toml"),
        Option("ipv4", short: "4", "Both kinds of address are tried"),
        Option("ipv6", short: "6", "Both kinds of address are tried"),
        Option("http1.0", short: "0", "See http_version in netqueue.toml"),
        Option("http1.1", "See http_version in netqueue.toml"),
        Option("http2", "See http_version in netqueue.toml"),
        Option("http3", "See http_version in netqueue.toml"),
        Option("tlsv1", short: "1", "The system sets the oldest version of TLS"),
        Option("tlsv1.0", "The system sets the oldest version of TLS"),
        Option("tlsv1.1", "The system sets the oldest version of TLS"),
        Option("tlsv1.2", "The system sets the oldest version of TLS"),
        Option("keepalive-time", value: "SECONDS", tuning),
        Option("expect100-timeout", value: "SECONDS", tuning),
        Option("happy-eyeballs-timeout-ms", value: "N", tuning),
        Option("no-keepalive", tuning),
        Option("no-alpn", tuning),
        Option("no-npn", tuning),
        Option("no-sessionid", tuning),
        Option("tcp-nodelay", tuning),
        Option("tcp-fastopen", tuning),

        Option("show-error", short: "S", "Errors are always shown"),
        Option("progress-bar", short: "#", "Progress is always a bar"),
        Option("no-buffer", short: "N", "Output is never buffered"),
        Option("styled-output", "Headers are never styled"),
        Option("globoff", short: "g", "Brackets and braces in a target are never expanded"),
        Option("disable", short: "q", "No .curlrc is read"),
        Option("basic", "-u is always basic authentication"),
        Option("remove-on-error", "A file is written only when it is whole"),
        Option("fail-early", "There is one request"),
        Option("parallel", short: "Z", "There is one request"),
        Option("no-insecure", "Certificates are always checked"),
        Option("ssl-no-revoke", "It is for Windows"),
        Option("ssl-revoke-best-effort", "It is for Windows"),
    ]

    private static let tuning = "The daemon tunes its own connections"

    static let clientCertificateAdvice = "set client_cert and client_key in netqueue.toml"

    /// Advice for each refused option. Ignoring these would change who is trusted or what is sent where.
    private static let refusals: [(spellings: String, advice: String)] = [
        ("-k --insecure --cacert --capath --ca-native", "set ca_file in netqueue.toml to trust a private authority"),
        ("--pinnedpubkey --crlfile --cert-status", "set ca_file in netqueue.toml to narrow who is trusted"),
        ("-E --cert --cert-type --key --key-type --pass --engine", clientCertificateAdvice),
        ("-x", "set proxy in netqueue.toml. For the method, did you mean -X?"),
        (
            "--proxy -U -p --proxytunnel --preproxy --proxy1.0 --noproxy --socks4 --socks4a --socks5",
            "set proxy in netqueue.toml"
        ),
        (
            "--resolve --connect-to --unix-socket --abstract-unix-socket --request-target --alt-svc --hsts",
            "give the address in the target, or as the url of an upstream in netqueue.toml"
        ),
        (
            "--interface --local-port --dns-servers --dns-interface --dns-ipv4-addr --dns-ipv6-addr --doh-url "
                + "--doh-insecure --doh-cert-status",
            "the daemon uses the system's routes and resolver, or the proxy in netqueue.toml"
        ),
        (
            "--tlsv1.3 --tls-max --ciphers --tls13-ciphers --curves -2 --sslv2 -3 --sslv3 --ssl-allow-beast",
            "the daemon follows the system's TLS settings, in openssl.cnf"
        ),
        ("--http0.9 --http2-prior-knowledge --http3-only", "see http_version in netqueue.toml"),
        ("--location-trusted", "set redirect_origins in netqueue.toml, and give a credential each --origin"),
        ("--post301 --post302 --post303", "only a 307 or a 308 repeats a POST; give the final URL, or --success-on"),
        ("--proto-default", "write the scheme in the target"),
        ("-c --cookie-jar -j --junk-session-cookies", "keep cookies with `netqueue credential set NAME --cookies`"),
        (
            "-n --netrc --netrc-file --netrc-optional --anyauth --digest --ntlm --negotiate --aws-sigv4",
            "use -u, or one of the kinds of `netqueue credential set`"
        ),
        ("-z --time-cond --etag-save --etag-compare", "the cache of `netqueue fetch` asks only for what has changed"),
        ("-C --continue-at", "`netqueue fetch` resumes a download by itself"),
        ("-J --remote-header-name --remote-name-all -R --remote-time --no-clobber --xattr", "use -o or -O alone"),
        ("--trace --trace-ascii --trace-time", "use -v, or `netqueue show ID` for a job's every attempt"),
        ("--stderr", "redirect with the shell's 2>"),
        ("-: --next", "run the command once for each request"),
        ("--max-filesize --raw --tr-encoding --ignore-content-length --crlf --form-escape", "leave it out"),
    ]

    /// What to do instead of a refused curl option. Nil if curl has no such option, or if it is not about HTTP.
    static func advice(inPlaceOf spelling: String) -> String? {
        let isAboutProxy = spelling.hasPrefix("--proxy-") || spelling.hasPrefix("--socks5-")
        let wanted = isAboutProxy ? "--proxy" : spelling
        return refusals.last { $0.spellings.fields(separatedBy: " ").contains(wanted) }?.advice
    }
}
