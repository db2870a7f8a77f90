import FoundationEssentials
import NetQueueArguments
import NetQueueCore

/// The parsed command line of `netqueued`: what to do, and the paths that override the defaults.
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

    private static let actions: [Option: Action] = [
        Option("check-config"): .checkConfiguration, Option("help", short: "h"): .showHelp,
        Option("version"): .showVersion,
    ]

    var action = Action.run
    var configuration: String?
    var stateFolder: String?
    var socket: String?
}

extension DaemonFlags {
    /// Parses the arguments that follow the program's name. Whatever follows `--help` or `--version` is ignored.
    init(_ arguments: some Sequence<String>) throws(InputError) {
        let paths: [Option: WritableKeyPath<Self, String?>] = [
            Option("config", value: "FILE"): \.configuration, Option("state-dir", value: "DIR"): \.stateFolder,
            Option("socket", value: "PATH"): \.socket,
        ]
        self.init()
        var parser = OptionParser(arguments.map { Data($0.utf8) }, options: Array(paths.keys) + Self.actions.keys)
        while [.run, .checkConfiguration].contains(action), let word = parser.rest.first {
            let text = String(decoding: word, as: UTF8.self)
            guard let tokens = try? parser.next() else { throw Self.usageError(in: text, among: parser.options) }
            for token in tokens {
                guard case .option(let option, let value) = token else {
                    throw InputError("unexpected argument \(text.quoted); see netqueued --help")
                }
                action = Self.actions[option] ?? action
                guard let path = paths[option] else { continue }
                // In `--config --check-config` the path was forgotten, so the second flag is not taken for one.
                if value.isEmpty || value.starts(with: "--".utf8) {
                    throw Self.usageError(in: text, among: parser.options)
                }
                self[keyPath: path] = String(decoding: value, as: UTF8.self)
            }
        }
    }

    /// Explains a refused option by its whole name, because here `-statedir` is a typo and not a row of short options.
    private static func usageError(in word: String, among options: [Option]) -> InputError {
        let name = word.cut(at: "=")?.before ?? word
        guard let option = options.first(where: { $0.spellings.contains(name) }) else {
            let nearest = name.nearest(in: options.flatMap(\.spellings).sorted()) ?? "--help"
            return InputError("unknown option \(name.quoted); did you mean \(nearest)?")
        }
        return InputError(option.value == nil ? "\(name) takes no value" : "\(name) needs a path after it")
    }
}
