// What views and traces hide unless they are asked not to.

extension Header {
    /// What stands in place of a secret.
    package static let mask = "***"

    /// The header, with its value hidden unless it is known to be harmless. An API key can have any name.
    package var masked: Header { name.isHarmless ? self : Header(name, Self.mask) }
}

extension Header.Name {
    private static let harmless: Set<Self> = [
        .cacheControl, .connection, .date, .eTag, .host, .idempotencyKey, .retryAfter, .transferEncoding, .userAgent,
        "Age", "Allow", "Cache-Status", "Expires", "Last-Modified", "Prefer", "Range", "Server", "Vary", "X-Request-ID",
    ]

    fileprivate var isHarmless: Bool {
        Self.harmless.contains(self) || hasPrefix("Accept") || hasPrefix("If-")
            || (hasPrefix("Content-") && self != "Content-Location")
    }
}

extension String {
    /// A URL or a target, with each value in its query hidden.
    package var maskingQuery: String {
        guard let (start, query) = cut(at: "?") else { return self }
        let pairs = query.fields(separatedBy: "&").map { pair in
            pair.isEmpty ? pair : (pair.cut(at: "=").map { $0.before + "=" } ?? "") + Header.mask
        }
        return start + "?" + pairs.joined(separator: "&")
    }
}
