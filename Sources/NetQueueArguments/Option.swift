/// The definition of a command-line option. The parser, the help, the man page and the shell completions all read it.
package struct Option: Hashable, Sendable {
    /// What a shell can offer for a value.
    package enum Completion: Hashable, Sendable {
        case nothing
        case file
        case words([String])
    }

    /// The long name, without its dashes.
    package let name: String
    package let letter: Character?
    /// What the help calls the value, such as "FILE". Nil for a switch, which takes no value.
    package let value: String?
    package let summary: String
    package let completion: Completion

    package init(
        _ name: String, short letter: Character? = nil, value: String? = nil,
        completes completion: Completion = .nothing, _ summary: String = ""
    ) {
        self.name = name
        self.letter = letter
        self.value = value
        self.completion = completion
        self.summary = summary
    }

    package var flag: String { "--" + name }
    package var spellings: [String] { (letter.map { ["-\($0)"] } ?? []) + [flag] }
    /// For example "-H, --header LINE".
    package var synopsis: String { spellings.joined(separator: ", ") + (value.map { " " + $0 } ?? "") }
    /// The summary's first sentence.
    package var shortSummary: String { String(summary.split(separator: ". ").first ?? "") }
}
