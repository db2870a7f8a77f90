import NetQueueCore

extension [String] {
    /// Whether one of these paths is `path` or lies above it, by whole segments and however they are spelt.
    func cover(_ path: String) -> Bool {
        if isEmpty { return false }
        let segments = path.segments
        return contains { segments.starts(with: $0.segments) }
    }
}

extension String {
    /// A target up to its question mark.
    var withoutQuery: String { cut(at: "?")?.before ?? self }

    /// The segments as a server reads them: decoded, without parameters, and without empty and "." ones.
    fileprivate var segments: [ArraySlice<UInt8>] {
        utf8.percentDecoded.split(separator: UInt8(ascii: "/")).map { $0.prefix { $0 != UInt8(ascii: ";") } }
            .filter { !$0.isEmpty && !$0.elementsEqual(".".utf8) }
    }
}
