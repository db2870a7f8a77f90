import NetQueueArguments
import NetQueueCore

/// Builds a man page in the roff macros of man(7). `netqueue manual` prints the two that are defined here.
struct ManualPage {
    private var lines: [String]

    init(name: String, section: Int, summary: String) {
        lines = [
            ".TH \(name.uppercased()) \(section) \"\" \"netqueue \(netqueueVersion)\" \"netqueue manual\"",
            ".nh", ".ad l", ".SH NAME", "\(name) \\- \(summary)",
        ]
    }

    var text: String { lines.joined(separator: "\n") + "\n" }

    mutating func section(_ title: String) { lines.append(".SH \(title.uppercased())") }
    mutating func subsection(_ title: String) { lines.append(".SS \"\(Self.escaped(title))\"") }
    mutating func paragraph(_ text: String) { lines += [".PP", Self.escaped(text)] }

    mutating func item(_ term: String, _ meaning: String) {
        lines += [".TP", "\\fB\(Self.escaped(term))\\fR", Self.escaped(meaning)]
    }

    mutating func examples(_ commands: [String]) {
        if !commands.isEmpty { lines += [".PP", ".EX"] + commands.map(Self.escaped) + [".EE"] }
    }

    /// Escapes text for roff, which would otherwise print typographic hyphens and quotes that a shell does not accept.
    private static func escaped(_ text: String) -> String {
        let escapes: [Character: String] = ["\\": "\\e", "-": "\\-", "'": "\\(aq", "\"": "\\(dq", "`": "\\(ga"]
        return (text.hasPrefix(".") ? "\\&" : "") + text.map { escapes[$0] ?? String($0) }.joined()
    }

    static var command: ManualPage {
        var page = ManualPage(name: "netqueue", section: 1, summary: "queue, cache and inspect HTTP requests")
        page.section("Synopsis")
        page.paragraph("netqueue [--socket PATH] COMMAND [OPTIONS]")
        page.section("Description")
        page.paragraph(
            """
            netqueue hands HTTP requests to netqueued(8), which stores them on disk and delivers them when it can. \
            Results go to standard output, and everything else to standard error.
            """)
        page.section("Options")
        for option in Option.common { page.item(option.synopsis, option.summary + ".") }
        page.section("Commands")
        for command in Command.all {
            page.subsection(command.synopsis)
            for text in [command.summary + "."] + command.details { page.paragraph(text) }
            for group in command.groups {
                if command.groups.count > 1 { page.paragraph(group.title + ":") }
                for option in group.options { page.item(option.synopsis, option.summary + ".") }
            }
            page.examples(command.examples)
        }
        page.section("Exit status")
        for status in ExitStatus.allCases { page.item(String(status.rawValue), status.meaning) }
        page.section("Environment")
        page.item("NETQUEUE_SOCKET", "The daemon's socket. Without it, the user's is tried and then the system's.")
        page.item("NO_COLOR", "If it is not empty, there is no colour.")
        page.item("LC_ALL, LC_CTYPE, LANG", "Outside a UTF-8 locale, views are ASCII.")
        page.item("TMPDIR", "Where a large body from a pipe is kept while it is submitted; by default /var/tmp.")
        page.section("See also")
        page.paragraph("netqueued(8), curl(1)")
        return page
    }

    static var daemon: ManualPage {
        var page = ManualPage(name: "netqueued", section: 8, summary: "deliver queued HTTP requests")
        page.section("Synopsis")
        page.paragraph("netqueued [--config FILE] [--state-dir DIR] [--socket PATH] [--check-config]")
        page.section("Description")
        page.paragraph(
            """
            netqueued accepts HTTP requests on a Unix socket, stores them on disk, and delivers them through outages \
            and restarts. It also caches responses, and can stand in for a server on loopback. It runs in the \
            foreground and needs no configuration. Whoever can open its socket is an operator.
            """)
        page.section("Options")
        page.item("--config FILE", "The configuration file. The other options win over it.")
        page.item("--state-dir DIR", "The folder for jobs, the cache and credentials.")
        page.item("--socket PATH", "The socket to listen on. One passed by systemd replaces the default.")
        page.item("--check-config", "Check the configuration and exit.")
        page.item("--help, --version", "Show help, or the version.")
        page.section("Signals")
        page.item(
            "SIGTERM, SIGINT",
            "Go on delivering for drain_on_stop, if that is set, or until a second signal. "
                + "Then stop accepting jobs, give running attempts 10 seconds, and exit 0.")
        page.item("SIGHUP", "Read the configuration again. A bad file is reported, and the old settings stay.")
        page.section("Files")
        page.item(
            "/etc/netqueue/netqueue.toml", "The configuration. For a user, $XDG_CONFIG_HOME/netqueue/netqueue.toml.")
        page.item("/var/lib/netqueue", "The state. For a user, $XDG_STATE_HOME/netqueue.")
        page.item(
            "/run/netqueue/netqueue.sock",
            "The socket, open to the group netqueue. For a user, $XDG_RUNTIME_DIR/netqueue/netqueue.sock.")
        page.section("See also")
        page.paragraph("netqueue(1), systemctl(1)")
        return page
    }
}

extension Command {
    static let manual = Command(
        name: "manual", operands: .optional("PROGRAM", completes: .words(["netqueue", "netqueued"])),
        summary: "Print the man page of netqueue or netqueued, as roff", examples: ["netqueue manual | man -l -"]
    ) { arguments in
        try Output.standard.write((arguments.operands == ["netqueued"] ? ManualPage.daemon : .command).text)
    }
}
