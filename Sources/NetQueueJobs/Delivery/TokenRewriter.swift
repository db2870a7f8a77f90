import FoundationEssentials
import NetQueueCore

/// Replaces tokens in the parts of a request with values, each escaped for its place. All other bytes stay as they are.
///
/// It makes one pass, so a value that looks like a token is not replaced again.
package struct TokenRewriter {
    package struct Replacement: Sendable {
        var value: JSON
        /// See ``Substitution/isText``.
        var isText: Bool

        package init(_ value: JSON, isText: Bool = false) {
            self.value = value
            self.isText = isText
        }
    }

    package typealias Bytes = ArraySlice<UInt8>

    /// Room for the largest body that is searched, with the largest response in it once.
    private static let bodyLimit = 2 * Limits.storedResponse

    /// Looks up a whole path segment, query value, header value or JSON value.
    private let whole: (Bytes) -> Replacement?
    /// The tokens that also count within other text.
    private var embedded: [Bytes: Replacement] = [:]
    private var embeddedLengths: [Int] = []
    private var embeddedStarts: Set<UInt8> = []

    /// Replaces whole values only: those for which `lookup` has a replacement.
    package init(whole lookup: @escaping (Bytes) -> Replacement?) { whole = lookup }

    package init(_ values: [(substitution: Substitution, value: JSON)]) {
        var all: [Bytes: Replacement] = [:]
        for (substitution, value) in values {
            let token = Array(substitution.token.utf8)[...]
            all[token] = Replacement(value, isText: substitution.isText)
            if !substitution.isWhole { embedded[token] = all[token] }
        }
        whole = { [all] in all[$0] }
        embeddedLengths = Set(embedded.keys.map(\.count)).sorted(by: >)
        embeddedStarts = Set(embedded.keys.compactMap(\.first))
    }

    /// Rewrites a path and query. Each value stays within its segment or its query value.
    package func rewrite(target: String) throws(InputError) -> String {
        let rewritten = try rewrite(url: Array(target.utf8)[...], limit: Limits.target)
        return String(decoding: rewritten, as: UTF8.self)
    }

    package func rewrite(headers: Headers) throws(InputError) -> Headers {
        var rewritten = Headers()
        for header in headers {
            let bytes = Array(header.valueBytes)
            let new = try rewrite(piece: bytes[...], limit: Limits.headers) { Array($0.utf8) }
            guard new == bytes || !new.contains(where: { $0 < 0x20 || $0 == 0x7F }) else {
                throw InputError("the value for its header \(header.name.rawValue.quoted) has a control character")
            }
            rewritten.append(new == bytes ? header : Header(header.name, bytes: Data(new)))
        }
        return rewritten
    }

    /// Whether a body with these headers is searched for tokens.
    package static func applies(toBodyOf headers: Headers, size: Int) -> Bool {
        Placeholders.apply(toBodyOf: headers, size: size) || (isForm(headers) && size <= Limits.storedResponse)
    }

    /// Rewrites a body for which ``applies(toBodyOf:size:)`` holds.
    package func rewrite(body: Data, headers: Headers) throws(InputError) -> Data {
        guard Self.isForm(headers) else { return try rewrite(json: body) }
        return Data(try rewrite(Array(body)[...], splitAt: "&=,", isPath: false, limit: Self.bodyLimit))
    }

    package func rewrite(json body: Data) throws(InputError) -> Data {
        let bytes = Array(body)
        var output: [UInt8] = []
        output.reserveCapacity(bytes.count)
        var start = 0
        while start < bytes.count {
            var end = start + 1
            if bytes[start] == UInt8(ascii: "\"") {
                while end < bytes.count, bytes[end] != UInt8(ascii: "\"") {
                    end += bytes[end] == UInt8(ascii: "\\") ? 2 : 1
                }
                guard end < bytes.count else { break }
                let isName = bytes[(end + 1)...].first { !$0.isWhitespace } == UInt8(ascii: ":")
                output += try rewrite(string: bytes[(start + 1)..<end], isName: isName)
                end += 1
            } else if bytes[start].isUnreserved {
                while end < bytes.count, bytes[end].isUnreserved || bytes[end] == UInt8(ascii: "+") { end += 1 }
                output += whole(bytes[start..<end]).map { Array($0.value.encoded())[...] } ?? bytes[start..<end]
            } else {
                output.append(bytes[start])
            }
            try Self.check(output, against: Self.bodyLimit)
            start = end
        }
        return Data(output + bytes[start...])
    }

    /// Takes what is between a JSON string's quotes, and returns a whole JSON value.
    private func rewrite(string: Bytes, isName: Bool) throws(InputError) -> [UInt8] {
        let quote = [UInt8(ascii: "\"")]
        // A token of digits can be written as a number, so in quotes it is meant as a string.
        if !isName, let found = whole(string), !found.isText, !string.allSatisfy(\.isDigit) {
            return Array(found.value.encoded())
        }
        // A link to a record, such as its `Location`, has the token as a whole segment.
        let isLink = ["/", "http://", "https://"].contains { string.starts(with: $0.utf8) }
        if isLink, !string.contains(where: { $0 == UInt8(ascii: " ") || $0 == UInt8(ascii: "\\") }) {
            return quote + (try rewrite(url: string, limit: Self.bodyLimit)) + quote
        }
        let text = try rewrite(piece: string, limit: Self.bodyLimit) {
            Array(JSON.string($0).encoded().dropFirst().dropLast())
        }
        return quote + text + quote
    }

    private func rewrite(url: Bytes, limit: Int) throws(InputError) -> [UInt8] {
        let queryStart = url.firstIndex(of: UInt8(ascii: "?")) ?? url.endIndex
        let rewritten =
            try rewrite(url[..<queryStart], splitAt: "/", isPath: true, limit: limit)
            + rewrite(url[queryStart...], splitAt: "?&=,", isPath: false, limit: limit)
        try Self.check(rewritten, against: limit)
        return rewritten
    }

    private func rewrite(_ text: Bytes, splitAt separators: String, isPath: Bool, limit: Int) throws(InputError)
        -> [UInt8]
    {
        var output: [UInt8] = []
        var rest = text
        while !rest.isEmpty {
            var end = rest.startIndex
            // URL libraries encode the commas of a list, and the quotes around a value that is JSON.
            func separatorLength() -> Int? {
                if separators.utf8.contains(rest[end]) { return 1 }
                guard !isPath, rest[end] == UInt8(ascii: "%") else { return nil }
                let decoded = rest[end...].prefix(3).percentDecoded
                return decoded.count == 1 && ",\"".utf8.contains(decoded[0]) ? 3 : nil
            }
            while end < rest.endIndex, separatorLength() == nil { end += 1 }
            let piece = rest[..<end]
            let new = try rewrite(piece: piece, limit: limit) { Array($0.utf8.percentEncoded().utf8) }
            // An empty or dot segment would name another resource, such as the whole collection.
            if isPath, !new.elementsEqual(piece), case let name = String(decoding: new, as: UTF8.self),
                name.isEmpty || name == "." || RawURL.hasParentSegment(name)
            {
                throw InputError("the value for a placeholder in its path is empty or a dot segment")
            }
            let next = end < rest.endIndex ? end + (separatorLength() ?? 0) : end
            output += new + rest[end..<next]
            try Self.check(output, against: limit)
            rest = rest[next...]
        }
        return output
    }

    /// Replaces a piece of text whole, or the tokens within it, with their values as text.
    private func rewrite(piece: Bytes, limit: Int, escape: (String) -> [UInt8]) throws(InputError) -> [UInt8] {
        if let found = whole(piece) { return escape(try Self.text(of: found)) }
        guard !embedded.isEmpty else { return Array(piece) }
        var output: [UInt8] = []
        var rest = piece
        while let byte = rest.first {
            if embeddedStarts.contains(byte),
                let token = embeddedLengths.lazy.map({ [rest] in rest.prefix($0) }).first(where: { embedded[$0] != nil }
                ),
                let found = embedded[token]
            {
                output += escape(try Self.text(of: found))
                try Self.check(output, against: limit)
                rest = rest.dropFirst(token.count)
            } else {
                output.append(byte)
                rest = rest.dropFirst()
            }
        }
        return output
    }

    private static func text(of found: Replacement) throws(InputError) -> String {
        guard !found.value.isNull else { throw InputError("a value that it needs as text is null") }
        return found.value.string ?? found.value.description
    }

    private static func isForm(_ headers: Headers) -> Bool {
        headers[.contentType]?.lowercased().hasBytePrefix("application/x-www-form-urlencoded") == true
    }

    private static func check(_ output: [UInt8], against limit: Int) throws(InputError) {
        guard output.count > limit else { return }
        throw InputError("with its placeholders filled, a part of it is over the limit of \(limit.asByteSize)")
    }
}
