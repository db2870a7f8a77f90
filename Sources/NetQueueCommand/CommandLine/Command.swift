import NetQueueArguments

/// A subcommand of `netqueue`: its name, options and help text, and the closure that runs it.
///
/// The parser, the help, the man page and the completions all read these. To add a command, list it in ``sections``.
struct Command: Sendable {
    /// The positional arguments that a command takes.
    struct Operands {
        let synopsis: String
        let count: ClosedRange<Int>
        var completion = Option.Completion.nothing

        static let none = Operands(synopsis: "", count: 0...0)

        static func one(_ name: String, completes completion: Option.Completion = .nothing) -> Operands {
            Operands(synopsis: name, count: 1...1, completion: completion)
        }

        static func optional(_ name: String, completes completion: Option.Completion = .nothing) -> Operands {
            Operands(synopsis: "[\(name)]", count: 0...1, completion: completion)
        }
    }

    /// One word, or two as in "cache list".
    let name: String
    var operands = Operands.none
    let summary: String
    /// Paragraphs for the help and the manual.
    var details: [String] = []
    var groups: [OptionGroup] = []
    var examples: [String] = []
    /// Returning means exit status 0. Any other status is thrown, as a ``CommandError``.
    let run: @MainActor (Arguments) async throws -> Void

    var words: [String] { name.split(separator: " ").map(String.init) }
    var ownOptions: [Option] { groups.flatMap(\.options) }
    /// Its own options, then the common ones. An own option hides a common one of the same name, as send's --json does.
    var options: [Option] { ownOptions + commonOptions }
    var commonOptions: [Option] {
        Option.common.filter { common in !ownOptions.contains { $0.name == common.name } }
    }

    var synopsis: String {
        ["netqueue", name, groups.isEmpty ? "" : "[OPTIONS]", operands.synopsis].filter { !$0.isEmpty }
            .joined(separator: " ")
    }

    /// Every command, grouped as the help lists them. Each is defined beside the code that runs it.
    static let sections: [(title: String, commands: [Command])] = [
        ("Requests", [send, fetch]),
        ("Looking", [status, list, show, response, wait, events]),
        ("Changing jobs", [retry, replay, cancel, hold, release, remove]),
        ("Flow", [flush, pause, resume, link]),
        ("Moving a backlog", [export, importFile]),
        (
            "Credentials and cache",
            [credentialSet, credentialList, credentialCookies, credentialRemove, cacheList, cacheClear]
        ),
        ("Installation", [doctor, keyRotate, completions, manual, help]),
    ]

    static let all = sections.flatMap(\.commands)

    static func all(startingWith words: [String]) -> [Command] { all.filter { $0.words.starts(with: words) } }

    /// The words that can follow `words` in a command's name.
    static func words(after words: [String]) -> [String] {
        all(startingWith: words).compactMap { $0.words.dropFirst(words.count).first }
            .reduce(into: []) { if !$0.contains($1) { $0.append($1) } }
    }
}

/// Options that the help lists under one heading.
struct OptionGroup: Sendable {
    static let filters = OptionGroup(title: "Filters", options: Option.filters(byTime: "accepted"))

    var title = "Options"
    let options: [Option]
}
