import NetQueueCore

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
        let hasDashes = first == UInt8(ascii: "-")
        func isSeparator(_ byte: UInt8) -> Bool { byte.isWhitespace || (!hasDashes && "=:".utf8.contains(byte)) }

        let name = rest.prefix { !isSeparator($0) }
        option = (hasDashes ? "" : "--") + String(decoding: name, as: UTF8.self)
        rest = rest.dropFirst(name.count).drop(while: isSeparator)
        if rest.first == UInt8(ascii: "\"") {
            value = try Self.takeQuoted(from: &rest)
        } else if Self.isOver(rest) {
            value = nil
        } else {
            let word = rest.prefix { !$0.isWhitespace }
            value = String(decoding: word, as: UTF8.self)
            rest = rest.dropFirst(word.count)
        }
        // curl would drop the rest, and send a header or a body that is cut.
        guard Self.isOver(rest) else {
            throw InputError("text follows the value; put double quotes around a value that has spaces")
        }
    }

    private static func isOver(_ rest: ArraySlice<UInt8>) -> Bool {
        rest.trimmed.first.map { $0 == UInt8(ascii: "#") } ?? true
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
