import FoundationEssentials

/// A mistake in an option. Each program words the message itself, because the advice differs.
package enum OptionError: Error {
    /// `spelling` includes the dashes but never the value, which may be a secret.
    case unknown(spelling: String)
    case missingValue(Option)
    case unexpectedValue(Option)
}

/// Splits a command line into options and operands, for both `netqueue` and `netqueued`.
///
/// The syntax is curl's (`-sS`, `-XPOST`, options in any position, `--` to end them) plus `--name=value`. Words stay
/// bytes, because a request body given as an argument need not be text.
package struct OptionParser {
    package enum Token {
        case operand(Data)
        /// The value of a switch is empty.
        case option(Option, value: Data)
        case negated(Option)
    }

    /// Returns the switch that an otherwise unknown long name turns off, as `no-silent` turns off `--silent`.
    package typealias Negation = (_ name: String, _ options: [Option]) -> Option?

    /// The options that are accepted. A caller may change them between words, as it does after a subcommand's name.
    package var options: [Option]
    /// The words that have not been read yet.
    package private(set) var rest: ArraySlice<Data>
    private let negation: Negation?
    private var acceptsOptions = true

    package init(_ words: [Data], options: [Option], negation: Negation? = nil) {
        rest = words[...]
        self.negation = negation
        self.options = options
    }

    /// Reads one word, and the next if that is its value. `-sS` gives two tokens and `--` none. Nil at the end.
    package mutating func next() throws(OptionError) -> [Token]? {
        guard let word = rest.popFirst() else { return nil }
        guard acceptsOptions, word.count > 1, word.first == UInt8(ascii: "-") else { return [.operand(word)] }
        guard word.elementsEqual("--".utf8) else { return try read(option: word) }
        acceptsOptions = false
        return []
    }

    /// Reads a word that starts with a dash. If it needs a value and has none attached, the next word is the value.
    package mutating func read(option word: Data) throws(OptionError) -> [Token] {
        try word.starts(with: "--".utf8) ? [readLong(word.dropFirst(2))] : readLetters(word.dropFirst())
    }

    private mutating func readLong(_ word: Data) throws(OptionError) -> Token {
        let spelled = word.prefix { $0 != UInt8(ascii: "=") }
        let name = String(decoding: spelled, as: UTF8.self)
        let attached = spelled.count < word.count ? word.dropFirst(spelled.count + 1) : nil
        if let option = options.first(where: { $0.name == name }) { return try token(for: option, attached: attached) }
        guard attached == nil, let option = negation?(name, options) else { throw .unknown(spelling: "--" + name) }
        return .negated(option)
    }

    private mutating func readLetters(_ word: Data) throws(OptionError) -> [Token] {
        var tokens: [Token] = []
        var letters = word
        while let letter = letters.popFirst().map({ Character(Unicode.Scalar($0)) }) {
            guard let option = options.first(where: { $0.letter == letter }) else {
                // A long name with one dash, such as `-lane`, is reported whole.
                let name = String(decoding: word, as: UTF8.self)
                throw .unknown(spelling: options.contains { $0.name == name } ? "-" + name : "-\(letter)")
            }
            if option.value != nil {
                return try tokens + [token(for: option, attached: letters.isEmpty ? nil : letters)]
            }
            tokens.append(.option(option, value: Data()))
        }
        return tokens
    }

    private mutating func token(for option: Option, attached: Data?) throws(OptionError) -> Token {
        guard option.value != nil else {
            guard attached == nil else { throw .unexpectedValue(option) }
            return .option(option, value: Data())
        }
        guard let value = attached ?? rest.popFirst() else { throw .missingValue(option) }
        return .option(option, value: Data(value))
    }
}
