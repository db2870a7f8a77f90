import NetQueueCore

/// One job option, by the names that it has on the command line, on the socket and in an import file.
///
/// The raw value is the flag without its dashes. Stored jobs hold it too, so it never changes.
package enum JobOption: String, CaseIterable, Sendable {
    case key, lane, strict, group, replace, after, delay, at, expire, priority, credential, label
    case maxAttempts = "max-attempts"
    case atMostOnce = "at-most-once"
    case retryOn = "retry-on"
    case successOn = "success-on"
    case publicOnly = "public-only"
    case userInfo = "user-info"

    package static let headerPrefix = "Netqueue-"

    private static let byHeader = Dictionary(uniqueKeysWithValues: allCases.map { ($0.header, $0) })

    package init?(header: Header.Name) {
        guard let option = Self.byHeader[header] else { return nil }
        self = option
    }

    /// Its name on the socket, such as `Netqueue-Max-Attempts`.
    package var header: Header.Name {
        if self == .key { return .idempotencyKey }
        let words = rawValue.fields(separatedBy: "-").map { $0.prefix(1).uppercased() + $0.dropFirst() }
        return Header.Name(Self.headerPrefix + words.joined(separator: "-"))
    }

    /// Its name in an import file, such as `max_attempts`.
    package var field: String { rawValue.fields(separatedBy: "-").joined(separator: "_") }

    /// Whether its value is "true" or "false", so that the command line gives none.
    package var isSwitch: Bool { self == .strict || self == .atMostOnce || self == .publicOnly }
}
