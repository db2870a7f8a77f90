import FoundationEssentials
import NetQueueArguments
import NetQueueCore

/// A mistake on the command line. It is reported with a pointer to the help.
struct UsageError: Error, Equatable {
    let message: String
    /// The command whose help page to point to.
    var command: String?
}

/// Parses the command line of `netqueue`. It finds the command in ``Command/all``, collects the options and operands
/// that ``OptionParser`` reads, expands the files of -K, and suggests a correction for each mistake.
struct CommandLineParser {
    private static let configDepthLimit = 5

    /// The words of the command's name that have been read so far.
    private var words: [String] = []
    private var command: Command?
    private var options = Option.common
    private var arguments = Arguments()

    static func parse(_ line: [Data]) throws(UsageError) -> (Command, Arguments) {
        var parser = CommandLineParser()
        return try parser.read(line)
    }

    private mutating func read(_ line: [Data]) throws(UsageError) -> (Command, Arguments) {
        var parser = OptionParser(line, options: options, negation: Self.negatedOption)
        while true {
            parser.options = options
            let tokens: [OptionParser.Token]?
            do { tokens = try parser.next() } catch { throw explain(error) }
            guard let tokens else { break }
            for token in tokens { try add(token, configDepth: 0) }
            if arguments.has(.help) { return (.help, Arguments(operands: words)) }
            if arguments.has(.version) { return (.version, Arguments()) }
        }
        guard let command else {
            if words.isEmpty { return (.help, Arguments()) }
            throw failure("\(words[0]) needs one of: \(Command.words(after: words).joined(separator: ", "))")
        }
        try check(command)
        return (command, arguments)
    }

    /// `configDepth` is the number of nested -K files that the token comes from.
    private mutating func add(_ token: OptionParser.Token, configDepth: Int) throws(UsageError) {
        switch token {
        case .operand(let word) where command == nil:
            try readName(String(decoding: word, as: UTF8.self))
        case .operand(let word), .option(.url, let word):
            // Bytes that are not UTF-8 are percent-encoded. That suits a URL, and no other operand is ever binary.
            arguments.operands.append(String(validating: word, as: UTF8.self) ?? word.percentEncoded { $0 < 0x80 })
        case .option(.config, let path):
            try readConfig(String(decoding: path, as: UTF8.self), depth: configDepth)
        case .option(let option, let value):
            arguments.given.append((option, value))
        case .negated(let option):
            arguments.given.removeAll { $0.option == option }
        }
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

    /// As with curl, `--no-silent` undoes `--silent`, and `--buffer` undoes `--no-buffer`.
    private static func negatedOption(_ name: String, among options: [Option]) -> Option? {
        guard options.contains(.config), Option.advice(inPlaceOf: "--" + name) == nil else { return nil }
        return options.first { $0.value == nil && (name == "no-" + $0.name || $0.name == "no-" + name) }
    }

    /// Reads the options in a file as if they stood in the place of its -K.
    private mutating func readConfig(_ path: String, depth: Int) throws(UsageError) {
        guard depth < Self.configDepthLimit else { throw failure("the files of -K name each other without end") }
        let lines: [(number: Int, text: String)]
        do { lines = try InputFile(path).lines() } catch { throw failure("--config: \(error)") }
        for (number, text) in lines {
            do {
                guard let line = try CurlConfigLine(text) else { continue }
                let value = line.value.map { [Data($0.utf8)] } ?? []
                var parser = OptionParser(value, options: options, negation: Self.negatedOption)
                for token in try parser.read(option: Data(line.option.utf8)) { try add(token, configDepth: depth + 1) }
                guard parser.rest.isEmpty else { throw failure("this option takes no value") }
            } catch {
                let cause = ((error as? OptionError).map(explain) ?? error as? UsageError)?.message ?? "\(error)"
                throw failure("\(path == "-" ? "standard input" : path), line \(number): \(cause)")
            }
        }
    }

    private func check(_ command: Command) throws(UsageError) {
        let allowed = command.operands.count
        let count = arguments.operands.count
        if count < allowed.lowerBound { throw failure("\(command.name) needs \(command.operands.synopsis)") }
        // The extra word is not shown, because it may be a secret that was meant for standard input.
        if count > allowed.upperBound {
            let wanted = allowed.upperBound == 0 ? "no arguments" : "only \(command.operands.synopsis)"
            throw failure("\(command.name) takes \(wanted), but got \(count.counting("argument"))")
        }
        try check(arguments.operands.first, isAmong: command.operands.completion, for: command.name)
        try check(arguments[.format], isAmong: Option.format.completion, for: Option.format.flag)
    }

    private func check(_ word: String?, isAmong completion: Option.Completion, for subject: String) throws(UsageError) {
        guard case .words(let choices) = completion, let word, !choices.contains(word) else { return }
        throw failure("\(subject) takes one of \(choices.joined(separator: ", ")), not \(word.quoted)")
    }

    private func explain(_ error: OptionError) -> UsageError {
        switch error {
        case .unknown(let spelling): unknown(spelling)
        case .missingValue(let option): failure("\(option.flag) needs a value: \(option.value ?? "")")
        case .unexpectedValue(let option): failure("\(option.flag) takes no value")
        }
    }

    private func unknown(_ spelling: String) -> UsageError {
        if options.contains(.config), let advice = Option.advice(inPlaceOf: spelling) {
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

/// One line of the file that curl's -K reads: an option, and perhaps its value.
///
///     --header "Accept: text/csv"
///     user = "ann:secret"       # without dashes, = or : may follow the name
struct CurlConfigLine: Equatable {
    private static let escapes: [UInt8: UInt8] = [
        UInt8(ascii: "t"): 9, UInt8(ascii: "n"): 10, UInt8(ascii: "v"): 11, UInt8(ascii: "r"): 13,
    ]

    /// With its dashes, as on a command line.
    let option: String
    let value: String?

    /// Nil for a comment. No error quotes the value, which is often a secret.
    init?(_ text: String) throws(InputError) {
        var rest = ArraySlice(text.utf8).trimmed
        guard let first = rest.first, !"#/*".utf8.contains(first) else { return nil }
        var restIsBlankOrComment: Bool { rest.trimmed.first.map { $0 == UInt8(ascii: "#") } ?? true }
        let hasDashes = first == UInt8(ascii: "-")
        func isSeparator(_ byte: UInt8) -> Bool { byte.isWhitespace || (!hasDashes && "=:".utf8.contains(byte)) }

        let name = rest.prefix { !isSeparator($0) }
        option = (hasDashes ? "" : "--") + String(decoding: name, as: UTF8.self)
        rest = rest.dropFirst(name.count).drop(while: isSeparator)
        if rest.first == UInt8(ascii: "\"") {
            value = try Self.takeQuoted(from: &rest)
        } else if restIsBlankOrComment {
            value = nil
        } else {
            let word = rest.prefix { !$0.isWhitespace }
            value = String(decoding: word, as: UTF8.self)
            rest = rest.dropFirst(word.count)
        }
        // curl would silently drop the rest of the line and send a truncated header or body.
        guard restIsBlankOrComment else {
            throw InputError("text follows the value; put double quotes around a value that has spaces")
        }
    }

    private static func takeQuoted(from rest: inout ArraySlice<UInt8>) throws(InputError) -> String {
        var bytes: [UInt8] = []
        rest.removeFirst()
        while let byte = rest.popFirst() {
            if byte == UInt8(ascii: "\"") { return String(decoding: bytes, as: UTF8.self) }
            if byte == UInt8(ascii: "\\"), let next = rest.popFirst() {
                bytes.append(escapes[next] ?? next)
            } else {
                bytes.append(byte)
            }
        }
        throw InputError("a double quote is not closed")
    }
}
