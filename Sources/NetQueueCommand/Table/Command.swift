import NetQueueArguments

/// One row of the table of commands.
struct Command: Sendable {
    /// The words after a command's name and options.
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
    let run: @MainActor (Arguments) async throws -> ExitStatus

    var words: [String] { name.split(separator: " ").map(String.init) }
    var ownOptions: [Option] { groups.flatMap(\.options) }
    /// Its own options, then the common ones whose names it has not taken.
    var options: [Option] { ownOptions + commonOptions }
    var commonOptions: [Option] {
        Option.common.filter { common in !ownOptions.contains { $0.name == common.name } }
    }

    var synopsis: String {
        ["netqueue", name, groups.isEmpty ? "" : "[OPTIONS]", operands.synopsis].filter { !$0.isEmpty }
            .joined(separator: " ")
    }
}

/// Options that the help lists under one heading.
struct OptionGroup: Sendable {
    static let filters = OptionGroup(title: "Filters", options: Option.filters)

    var title = "Options"
    let options: [Option]
}

enum ExitStatus: Int32, CaseIterable {
    case done = 0
    case failed = 1
    case usage = 2
    case noDaemon = 69
    case notNow = 75

    var meaning: String {
        switch self {
        case .done: "Done."
        case .failed:
            "The job failed or was cancelled, its response was cut, fetch got 4xx or 5xx, there is no such job, "
                + "or a check found a problem."
        case .usage: "Wrong usage or input. Nothing was stored."
        case .noDaemon: "No daemon answers on the socket."
        case .notNow:
            "Not now: the queue is full, the wait timed out, the server is out of reach and nothing is cached, "
                + "or its response broke off."
        }
    }
}
