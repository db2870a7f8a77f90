import NetQueueArguments

/// What can be typed after some words of a command's name. Each shell's script is made from these.
struct CompletionContext {
    static let all: [CompletionContext] = {
        let families = Command.words(after: []).filter { word in !Command.all.contains { $0.name == word } }
        let partial = ([[]] + families.map { [$0] }).map { (words: [String]) in
            CompletionContext(
                name: words.joined(), options: Option.common, operand: .words(Command.words(after: words)))
        }
        return partial
            + Command.all.map { command in
                let operand = command.name == "help" ? .words(Command.words(after: [])) : command.operands.completion
                return CompletionContext(name: command.name, options: command.options, operand: operand)
            }
    }()

    /// Empty before any command.
    let name: String
    let options: [Option]
    let operand: Option.Completion

    /// A few words on one of the operand's choices, if it names a command.
    func summary(of word: String) -> String {
        let words = (name.isEmpty || name == "help" ? [] : [name]) + [word]
        return Command.all.first { $0.words == words }?.summary ?? Command.words(after: words).joined(separator: ", ")
    }
}

extension Option {
    /// The summary's first sentence.
    var brief: String { String(summary.split(separator: ". ").first ?? "") }
}
