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

    private static let configDepthLimit = 5

    private var rest: ArraySlice<Data>
    private var words: [String] = []
    private var command: Command?
    private var options = Option.common
    private var arguments = Arguments()
    /// How many files of -K are being read, one from another.
    private var configDepth = 0

    static func parse(_ line: [Data]) throws(UsageError) -> Request {
        var parser = CommandLineParser(rest: line[...])
        return try parser.request()
    }

    private init(rest: ArraySlice<Data>) { self.rest = rest }

    private var takesCurlOptions: Bool { options.contains(.config) }

    private mutating func request() throws(UsageError) -> Request {
        var takesOptions = true
        while let word = rest.popFirst() {
            if takesOptions, word.elementsEqual("--".utf8) {
                takesOptions = false
            } else if takesOptions, word.count > 1, word.first == UInt8(ascii: "-") {
                try readOption(word)
            } else if command == nil {
                try readName(String(decoding: word, as: UTF8.self))
            } else {
                addOperand(word)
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
        options = command?.options ?? Option.common
    }

    private mutating func addOperand(_ word: Data) {
        // A URL can carry any byte once it is percent-encoded; no other operand is ever binary.
        arguments.operands.append(String(validating: word, as: UTF8.self) ?? word.percentEncoded { $0 < 0x80 })
    }

    private mutating func readOption(_ word: Data) throws(UsageError) {
        if word.starts(with: "--".utf8) { try readLong(word.dropFirst(2)) } else { try readLetters(word.dropFirst()) }
    }

    private mutating func readLong(_ word: Data) throws(UsageError) {
        let spelled = word.prefix { $0 != UInt8(ascii: "=") }
        let name = String(decoding: spelled, as: UTF8.self)
        guard let option = options.first(where: { $0.name == name }) else {
            guard spelled.count == word.count, let undone = opposite(of: name) else { throw unknown("--" + name) }
            return arguments.given.removeAll { $0.option == undone }
        }
        let attached = spelled.count < word.count ? word.dropFirst(spelled.count + 1) : nil
        guard option.value != nil || attached == nil else { throw failure("\(option.flag) takes no value") }
        try add(option, attached: attached)
    }

    /// As with curl, `--no-silent` undoes `--silent`, and `--buffer` undoes `--no-buffer`.
    private func opposite(of name: String) -> Option? {
        guard takesCurlOptions, Option.advice(inPlaceOf: "--" + name) == nil else { return nil }
        return options.first { $0.value == nil && (name == "no-" + $0.name || $0.name == "no-" + name) }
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
        switch option {
        case .url: addOperand(value)
        case .config: try readConfig(String(decoding: value, as: UTF8.self))
        default: arguments.given.append((option, Data(value)))
        }
    }

    /// Takes the options of a file as if they stood in the place of its -K.
    private mutating func readConfig(_ path: String) throws(UsageError) {
        guard configDepth < Self.configDepthLimit else { throw failure("the files of -K name each other without end") }
        let lines: [(number: Int, text: String)]
        do { lines = try Input(path).lines() } catch { throw failure("--config: \(error)") }
        let following = rest
        configDepth += 1
        for (number, text) in lines {
            do {
                guard let line = try CurlConfigLine(text) else { continue }
                rest = line.value.map { [Data($0.utf8)] } ?? []
                try readOption(Data(line.option.utf8))
                guard rest.isEmpty else { throw failure("this option takes no value") }
            } catch {
                let cause = (error as? UsageError)?.message ?? "\(error)"
                throw failure("\(path == "-" ? "standard input" : path), line \(number): \(cause)")
            }
        }
        configDepth -= 1
        rest = following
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
        if takesCurlOptions, let advice = Option.advice(inPlaceOf: spelling) {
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
