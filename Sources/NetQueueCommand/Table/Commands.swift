import NetQueueWire

extension Command {
    /// The table that drives parsing, help, the manual and completions. Each row is beside its code in Commands/.
    static let sections: [(title: String, commands: [Command])] = [
        ("Requests", [send, fetch]),
        ("Looking", [status, list, show, response, wait, events]),
        ("Changing jobs", [retry, cancel, hold, release, remove]),
        ("Flow", [flush, pause, resume]),
        ("Moving a backlog", [export, importFile]),
        (
            "Credentials and cache",
            [credentialSet, credentialList, credentialCookies, credentialRemove, cacheList, cacheClear]
        ),
        ("Installation", [doctor, completions, manual, help]),
    ]

    static let all = sections.flatMap(\.commands)

    static func all(startingWith words: [String]) -> [Command] { all.filter { $0.words.starts(with: words) } }

    /// The words that can follow these in a command's name.
    static func words(after words: [String]) -> [String] {
        all(startingWith: words).compactMap { $0.words.dropFirst(words.count).first }
            .reduce(into: []) { if !$0.contains($1) { $0.append($1) } }
    }
}
