import NetQueueCore

/// The daemon's command line.
struct DaemonFlags: Equatable, Sendable {
    enum Action: Sendable {
        case run
        case checkConfiguration
        case showHelp
        case showVersion
    }

    static let version = "netqueued \(netqueueVersion)"
    static let help = """
        Usage: netqueued [--config FILE] [--state-dir DIR] [--socket PATH] [--check-config]

        Keeps HTTP requests on disk and delivers them when the network allows.
        It runs in the foreground and needs no configuration. Talk to it with netqueue.

        Options:
          --config FILE    Read settings from FILE
          --state-dir DIR  Keep jobs, credentials and the cache in DIR
          --socket PATH    Listen on the Unix socket at PATH
          --check-config   Check the settings and exit
          -h, --help       Show this help
          --version        Show the version

        Defaults     As a user                                 As root
          FILE       $XDG_CONFIG_HOME/netqueue/netqueue.toml   /etc/netqueue/netqueue.toml
          DIR        $XDG_STATE_HOME/netqueue                  /var/lib/netqueue
          PATH       $XDG_RUNTIME_DIR/netqueue/netqueue.sock   /run/netqueue/netqueue.sock

        SIGHUP reloads the settings. SIGTERM and SIGINT stop it cleanly.
        """

    private static let actions: [String: Action] = [
        "--check-config": .checkConfiguration, "--help": .showHelp, "-h": .showHelp, "--version": .showVersion,
    ]

    var action = Action.run
    var configuration: String?
    var stateFolder: String?
    var socket: String?
}

extension DaemonFlags {
    /// Reads the arguments that follow the program's name.
    init(_ arguments: some Sequence<String>) throws(InputError) {
        let paths: [String: WritableKeyPath<Self, String?>] = [
            "--config": \.configuration, "--state-dir": \.stateFolder, "--socket": \.socket,
        ]
        self.init()
        var rest = Array(arguments)[...]
        while let argument = rest.popFirst() {
            let (name, attached): (String, String?) = argument.cut(at: "=").map { ($0, $1) } ?? (argument, nil)
            if let path = paths[name] {
                guard let value = attached ?? rest.popFirst(), !value.isEmpty, !value.hasPrefix("--") else {
                    throw InputError("\(name) needs a path after it")
                }
                self[keyPath: path] = value
            } else if let action = Self.actions[name] {
                guard attached == nil else { throw InputError("\(name) takes no value") }
                self.action = action
                if action != .checkConfiguration { return }
            } else if name.hasPrefix("-") {
                let nearest = name.nearest(in: (Array(paths.keys) + Self.actions.keys).sorted()) ?? "--help"
                throw InputError("unknown option \(name.quoted); did you mean \(nearest)?")
            } else {
                throw InputError("unexpected argument \(argument.quoted); see netqueued --help")
            }
        }
    }
}
