/// One option, as the parser, the help, the manual and the completions all know it.
struct Option: Hashable, Sendable {
    /// What a shell can offer for a value.
    enum Completion: Hashable {
        case nothing
        case file
        case words([String])
    }

    let name: String
    let letter: Character?
    /// What the help calls the value. Nil for an option that takes none.
    let value: String?
    let summary: String
    let completion: Completion

    init(
        _ name: String, short letter: Character? = nil, value: String? = nil,
        completes completion: Completion = .nothing,
        _ summary: String
    ) {
        self.name = name
        self.letter = letter
        self.value = value
        self.completion = completion
        self.summary = summary
    }

    var flag: String { "--" + name }
    var spellings: [String] { (letter.map { ["-\($0)"] } ?? []) + [flag] }
    /// As "-H, --header LINE".
    var synopsis: String { spellings.joined(separator: ", ") + (value.map { " " + $0 } ?? "") }
}

/// Options that the help lists under one heading.
struct OptionGroup: Sendable {
    let title: String
    let options: [Option]

    init(_ options: [Option]) { self.init("Options", options) }

    init(_ title: String, _ options: [Option]) {
        self.title = title
        self.options = options
    }
}
