import FoundationEssentials
import NetQueueCore

/// A command line that the table does not allow.
struct UsageError: Error, Equatable {
    let message: String
    /// The command whose help would explain.
    var command: String?
}

/// Reads a command line as curl does: `-sS`, `-XPOST`, `--name=value`, options anywhere, and `--` to end them.
struct CommandLineParser {
    enum Request {
        case run(Command, Arguments)
        /// For the commands whose names start with these words.
        case help([String])
        case version
    }

    private var rest: ArraySlice<Data>
    private var words: [String] = []
    private var command: Command?
    private var arguments = Arguments()

    static func parse(_ line: [Data]) throws(UsageError) -> Request {
        var parser = CommandLineParser(rest: line[...])
        return try parser.request()
    }

    private init(rest: ArraySlice<Data>) { self.rest = rest }

    private var options: [Option] { command?.options ?? Option.common }

    private mutating func request() throws(UsageError) -> Request {
        var takesOptions = true
        while let word = rest.popFirst() {
            if takesOptions, word.elementsEqual("--".utf8) {
                takesOptions = false
            } else if takesOptions, word.starts(with: "--".utf8) {
                try readLong(word.dropFirst(2))
            } else if takesOptions, word.count > 1, word.first == UInt8(ascii: "-") {
                try readLetters(word.dropFirst())
            } else if command == nil {
                try readName(String(decoding: word, as: UTF8.self))
            } else {
                // A URL can carry any byte once it is percent-encoded; no other operand is ever binary.
                arguments.operands.append(String(validating: word, as: UTF8.self) ?? word.percentEncoded { $0 < 0x80 })
            }
            if arguments.has(.help) { return .help(words) }
            if arguments.has(.version) { return .version }
        }
        guard let command else {
            if words.isEmpty { return .help([]) }
            throw failure("\(words[0]) needs one of: \(Command.words(after: words).joined(separator: ", "))")
        }
        try check(command)
        return .run(command, arguments)
    }

    private mutating func readName(_ word: String) throws(UsageError) {
        let choices = Command.words(after: words)
        guard choices.contains(word) else {
            let guess = (words + [word.closest(in: choices)]).joined(separator: " ")
            throw failure("unknown command \((words + [word]).joined(separator: " ").quoted); did you mean \(guess)?")
        }
        words.append(word)
        command = Command.all.first { $0.words == words }
    }

    private mutating func readLong(_ word: Data) throws(UsageError) {
        let spelled = word.prefix { $0 != UInt8(ascii: "=") }
        let name = String(decoding: spelled, as: UTF8.self)
        guard let option = options.first(where: { $0.name == name }) else { throw unknown("--" + name) }
        let attached = spelled.count < word.count ? word.dropFirst(spelled.count + 1) : nil
        guard option.value != nil || attached == nil else { throw failure("\(option.flag) takes no value") }
        try add(option, attached: attached)
    }

    private mutating func readLetters(_ word: Data) throws(UsageError) {
        var letters = word
        while let letter = letters.popFirst().map({ Character(Unicode.Scalar($0)) }) {
            guard let option = options.first(where: { $0.letter == letter }) else {
                let name = String(decoding: word, as: UTF8.self)
                throw unknown(options.contains { $0.name == name } ? "-" + name : "-\(letter)")
            }
            if option.value != nil { return try add(option, attached: letters.isEmpty ? nil : letters) }
            try add(option, attached: nil)
        }
    }

    private mutating func add(_ option: Option, attached: Data?) throws(UsageError) {
        guard let name = option.value else { return arguments.given.append((option, Data())) }
        guard let value = attached ?? rest.popFirst() else { throw failure("\(option.flag) needs a value: \(name)") }
        arguments.given.append((option, Data(value)))
    }

    private func check(_ command: Command) throws(UsageError) {
        let (allowed, count) = (command.operands.count, arguments.operands.count)
        if count < allowed.lowerBound { throw failure("\(command.name) needs \(command.operands.synopsis)") }
        // The extra word is not quoted: it may be a secret that was meant for standard input.
        if count > allowed.upperBound {
            let wanted = allowed.upperBound == 0 ? "no arguments" : "only \(command.operands.synopsis)"
            throw failure("\(command.name) takes \(wanted), but got \(count.counting("argument"))")
        }
        if case .words(let choices) = command.operands.completion, let word = arguments.operands.first {
            try check(word, isAmong: choices, for: command.name)
        }
        if case .words(let choices) = Option.format.completion, let word = arguments[.format] {
            try check(word, isAmong: choices, for: Option.format.flag)
        }
    }

    private func check(_ word: String, isAmong choices: [String], for subject: String) throws(UsageError) {
        if choices.contains(word) { return }
        throw failure("\(subject) takes one of \(choices.joined(separator: ", ")), not \(word.quoted)")
    }

    private func unknown(_ spelling: String) -> UsageError {
        if let advice = Option.curlOnly[spelling], command?.ownOptions.contains(.header) == true {
            return failure("curl's \(spelling) is not an option here; \(advice)")
        }
        if command == nil, Command.all.contains(where: { $0.ownOptions.contains { $0.spellings.contains(spelling) } }) {
            return failure("\(spelling) belongs after the command's name")
        }
        let isLetter = spelling.count == 2
        let sameLetter = options.first { $0.spellings.contains { $0.equalsIgnoringCase(spelling) } }?.spellings.first
        let guess =
            (isLetter ? sameLetter : nil) ?? ("--" + spelling.drop { $0 == "-" }).closest(in: options.map(\.flag))
        return failure("unknown option \(spelling.quoted); did you mean \(guess)?")
    }

    private func failure(_ message: String) -> UsageError {
        UsageError(message: message, command: words.isEmpty ? nil : words.joined(separator: " "))
    }
}

extension String {
    /// The choice that this abbreviates, else the one that it most likely misspells.
    func closest(in choices: [String]) -> String { choices.first { $0.hasPrefix(self) } ?? nearest(in: choices) ?? "" }
}
