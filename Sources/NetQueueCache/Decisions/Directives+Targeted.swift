import NetQueueCore

extension Directives {
    private static let timed = ["max-age", "s-maxage", "stale-while-revalidate", "stale-if-error"]

    /// Reads a targeted field, which is a structured dictionary (RFC 9213, section 2.1; RFC 8941, section 3.2).
    ///
    /// Returns nil if it is empty or malformed, in which case `Cache-Control` applies.
    init?(targeted value: String) {
        var members: [String: String] = [:]
        for member in value.listMembers {
            let key = member.utf8.prefix { $0.isAlphanumeric || "_-.*".utf8.contains($0) }
            guard let first = key.first, first == UInt8(ascii: "*") || (first.isAlphanumeric && !first.isDigit),
                let item = Self.item(in: member.utf8[key.endIndex...])
            else { return nil }
            members[String(decoding: key, as: UTF8.self).lowercased()] = item
        }
        guard !members.isEmpty else { return nil }

        self.init()
        areTargeted = true
        for (name, item) in members where item != "?0" {
            if Self.timed.contains(name), Int(digits: item.utf8) == nil { return nil }
            add(name, argument: item == "?1" ? nil : item.unquoted)
        }
    }

    /// The value in what follows a key, without its parameters. A bare key means true.
    private static func item(in rest: Substring.UTF8View) -> String? {
        guard let separator = rest.first, separator != UInt8(ascii: ";") else { return "?1" }
        guard separator == UInt8(ascii: "="), let first = rest.dropFirst().first else { return nil }
        let value = rest.dropFirst()
        if first == UInt8(ascii: "\"") || first == UInt8(ascii: "(") {
            let closing = first == UInt8(ascii: "(") ? UInt8(ascii: ")") : first
            return value.dropFirst().lastIndex(of: closing).map { String(decoding: value[...$0], as: UTF8.self) }
        }
        let item = value.prefix { $0 != UInt8(ascii: ";") }
        guard first.isAlphanumeric || "-*?:".utf8.contains(first),
            item.allSatisfy({ $0.isTokenByte || ":/=?".utf8.contains($0) })
        else { return nil }
        return String(decoding: item, as: UTF8.self)
    }
}
