import FoundationEssentials
import NetQueueArguments
import NetQueueCore

/// The options and operands of one command line. Values stay bytes, since a body need not be text.
struct Arguments: Sendable {
    /// In the order given. An option that takes no value has an empty one.
    var given: [(option: Option, value: Data)] = []
    var operands: [String] = []

    func has(_ option: Option) -> Bool { given.contains { $0.option == option } }

    /// Whichever of these options was given last.
    func last(of options: [Option]) -> Option? { given.last { options.contains($0.option) }?.option }

    /// The option's value. As with curl, the last one wins.
    subscript(option: Option) -> String? { all(option).last }

    func all(_ option: Option) -> [String] { bytes(option).map { String(decoding: $0, as: UTF8.self) } }
    func bytes(_ option: Option) -> [Data] { given.filter { $0.option == option }.map(\.value) }

    /// Reads the option's value, and names the option in any complaint.
    func read<Value>(_ option: Option, with parse: (String) throws -> Value) throws -> Value? {
        do {
            return try self[option].map(parse)
        } catch let error as InputError {
            throw InputError("\(option.flag): \(error)")
        }
    }

    /// A duration with a unit, or a bare number of seconds as curl takes.
    func duration(_ option: Option) throws -> Duration? {
        try read(option) { text in
            let isBare = !text.isEmpty && text.utf8.allSatisfy { $0.isDigit || $0 == UInt8(ascii: ".") }
            return try Duration(parsing: isBare ? text + "s" : text)
        }
    }

    func number(_ option: Option) throws -> Int? {
        try read(option) { text in
            guard let number = Int(digits: text.utf8) else { throw InputError("\(text.quoted) is not a whole number") }
            return number
        }
    }

    var wantsJSON: Bool { has(.json) || self[.format] == "json" }
    var hidesProgress: Bool { has(.silent) || has(.noProgress) }
}
