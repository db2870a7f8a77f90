import FoundationEssentials
import NetQueueCore

/// What curl's -H options say: headers to send, and headers to leave out that would otherwise be added.
struct CurlHeaders {
    private(set) var written: [Header] = []
    private(set) var removed: [Header.Name] = []

    init(_ values: [Data]) throws {
        for value in values {
            guard value.first == UInt8(ascii: "@") else {
                try add(value)
                continue
            }
            let path = String(decoding: value.dropFirst(), as: UTF8.self)
            for (number, text) in try Input(path).lines() where !text.hasPrefix("#") {
                do {
                    try add(Data(text.utf8))
                } catch {
                    throw InputError("\(path), line \(number): \(error)")
                }
            }
        }
    }

    /// Whether -H has the last word on this header.
    func mentions(_ name: Header.Name) -> Bool { removed.contains(name) || written.contains { $0.name == name } }

    private mutating func add(_ line: Data) throws(InputError) {
        // A script's optional header, as in -H "$EXTRA", is often empty.
        if line.isEmpty { return }
        let mark = line.firstIndex(of: UInt8(ascii: ":")) ?? line.firstIndex(of: UInt8(ascii: ";"))
        guard let mark, line[mark] == UInt8(ascii: ":") || line[mark...].trimmed.count == 1 else {
            // What follows the first word may be a secret.
            let start = String(decoding: line.prefix { $0.isTokenByte }, as: UTF8.self)
            throw InputError("the header that starts with \(start.quoted) has no colon; write 'Name: value'")
        }
        let name = Header.Name(String(decoding: line[..<mark], as: UTF8.self))
        let value = line[mark...].dropFirst()
        try Header(name, bytes: value).validate()
        if value.trimmed.isEmpty, line[mark] == UInt8(ascii: ":") {
            removed.append(name)
        } else {
            written.append(Header(name, bytes: value.trimmed))
        }
    }
}
