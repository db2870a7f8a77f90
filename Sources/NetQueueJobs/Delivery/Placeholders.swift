import FoundationEssentials
import NetQueueCore

/// Fills `{{after/a/b}}` with the value at that JSON Pointer in an earlier job's response, escaped for its place.
package struct Placeholders: Sendable {
    private static let opening = Array("{{after".utf8)
    private static let encodedOpening = Array("%7b%7bafter".utf8)
    /// Room for the largest body that is searched, with the largest response in it once.
    private static let filledBodyLimit = 2 * Limits.storedResponse

    private let source: JSONIndex

    /// Throws if the earlier response is not JSON.
    package init(response: [UInt8]) throws(InputError) {
        do {
            source = try JSONIndex(response)
        } catch {
            throw InputError("the response of the job that it follows is not JSON")
        }
    }

    /// The bytes that it takes in memory.
    var size: Int { source.size }

    /// Whether the bytes may have a placeholder. A URL library will have percent-encoded the braces.
    package static func occur(in bytes: some Collection<UInt8>) -> Bool {
        let bytes = Array(bytes)[...]
        return bytes.indices.contains { offset in
            (bytes[offset] == UInt8(ascii: "{") || bytes[offset] == UInt8(ascii: "%"))
                && placeholder(startOf: bytes[offset...], mayBeEncoded: true) != nil
        }
    }

    /// Whether a body with these headers is searched for placeholders.
    package static func apply(toBodyOf headers: Headers, size: Int) -> Bool {
        let type = headers[.contentType]?.fields(separatedBy: ";").first?.trimmed.lowercased() ?? ""
        return size <= Limits.storedResponse && (type == "application/json" || type.hasSuffix("+json"))
    }

    /// Fills a path and query. Each value becomes exactly one segment or one query value.
    package func fill(target: String) throws(InputError) -> String {
        var filled: [UInt8] = []
        var rest = Array(target.utf8)[...]
        while let byte = rest.first {
            guard let (pointer, end) = Self.placeholder(startOf: rest, mayBeEncoded: true) else {
                filled.append(byte)
                rest = rest.dropFirst()
                continue
            }
            let text = try text(at: String(decoding: pointer.percentDecoded, as: UTF8.self))
            // An empty or dot segment would name another resource, such as the whole collection.
            guard
                filled.contains(UInt8(ascii: "?"))
                    || !(text.isEmpty || text == "." || text == ".." || RawURL.hasParentSegment(text))
            else { throw InputError("the value for a placeholder in its path is empty or a dot segment") }
            filled += text.utf8.percentEncoded().utf8
            try Self.check(filled, of: "target", against: Limits.target)
            rest = rest[end...]
        }
        return String(decoding: filled, as: UTF8.self)
    }

    /// Fills a JSON body. Inside a string a value becomes text; elsewhere it keeps its JSON type.
    package func fill(json body: Data) throws(InputError) -> Data {
        var filled: [UInt8] = []
        var rest = Array(body)[...]
        var isInString = false
        var isEscaped = false
        while let byte = rest.first {
            if !isEscaped, let (bytes, end) = Self.placeholder(startOf: rest, mayBeEncoded: false) {
                // Some JSON writers escape every slash, or everything beyond ASCII.
                let written = String(decoding: bytes, as: UTF8.self)
                let pointer = (try? JSON(parsing: "\"\(written)\""))?.string ?? written
                filled +=
                    isInString
                    ? JSON.string(try text(at: pointer)).encoded().dropFirst().dropLast()
                    : try value(at: pointer).encoded()
                try Self.check(filled, of: "body", against: Self.filledBodyLimit)
                rest = rest[end...]
                continue
            }
            if byte == UInt8(ascii: "\""), !isEscaped { isInString.toggle() }
            isEscaped = isInString && !isEscaped && byte == UInt8(ascii: "\\")
            filled.append(byte)
            rest = rest.dropFirst()
        }
        return Data(filled)
    }

    private static func check(_ filled: [UInt8], of part: String, against limit: Int) throws(InputError) {
        guard filled.count > limit else { return }
        throw InputError("with its placeholders filled, its \(part) is over the limit of \(limit.asByteSize)")
    }

    func value(at pointer: String) throws(InputError) -> JSON {
        guard let value = source.value(atPointer: pointer) else {
            throw InputError("the response of the job that it follows has no value at \(pointer.quoted)")
        }
        return value
    }

    private func text(at pointer: String) throws(InputError) -> String {
        let value = try value(at: pointer)
        guard !value.isNull else {
            throw InputError("the response of the job that it follows has null at \(pointer.quoted)")
        }
        return value.string ?? value.description
    }

    /// The pointer of the placeholder that `bytes` start with, and the index after it.
    private static func placeholder(startOf bytes: ArraySlice<UInt8>, mayBeEncoded: Bool) -> (ArraySlice<UInt8>, Int)? {
        func starts(_ bytes: ArraySlice<UInt8>, with prefix: some Sequence<UInt8>) -> Bool {
            bytes.starts(with: prefix) { $0.asciiLowercased == $1 }
        }
        let isPlain = bytes.starts(with: opening)
        guard isPlain || (mayBeEncoded && starts(bytes, with: encodedOpening)) else { return nil }
        let closing = (isPlain ? "}}" : "%7d%7d").utf8
        let inside = bytes.dropFirst(isPlain ? opening.count : encodedOpening.count).prefix(1024)
        guard [closing, "/".utf8, "\\/".utf8, "%2f".utf8].contains(where: { starts(inside, with: $0) }),
            let end = inside.indices.first(where: { starts(inside[$0...], with: closing) })
        else { return nil }
        return (inside[..<end], end + closing.count)
    }
}
