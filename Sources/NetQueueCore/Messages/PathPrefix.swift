/// The start of a path, which covers that path and everything beneath it. It is compared by whole segments, as a server
/// reads them. The segment `*` stands for any one segment.
package struct PathPrefix: Equatable, Sendable, CustomStringConvertible {
    package typealias Segment = ArraySlice<UInt8>
    private static let wildcard = Segment("*".utf8)

    /// As it was written.
    package let description: String
    private let segments: [Segment]

    package init(_ text: String) {
        description = text
        segments = Self.segments(of: text)
    }

    /// Reads the path of a route.
    package init(validating text: String) throws {
        try RawURL.validate(target: text)
        guard !text.utf8.contains(where: "?#".utf8.contains), !RawURL.hasParentSegment(text) else {
            throw InputError("a route covers everything beneath its path, and takes no query, fragment or \"..\"")
        }
        guard text.fields(separatedBy: "/").allSatisfy({ $0 == "*" || !$0.contains("*") }) else {
            throw InputError("* stands for one whole segment, as in \"/lists/*/items\"")
        }
        self.init(text)
    }

    /// Two spellings of one prefix, such as `/a/` and `/%61`, are equal.
    package static func == (left: Self, right: Self) -> Bool { left.segments == right.segments }

    package var segmentCount: Int { segments.count }

    /// Whether it covers a path that ``segments(of:)`` has split.
    package func covers(_ path: [Segment]) -> Bool { path.starts(with: segments) { $1 == $0 || $1 == Self.wildcard } }

    /// Whether it wins over another that covers the same path: it is longer, or names a segment where the other first
    /// has `*`.
    fileprivate func isMoreSpecific(than other: PathPrefix) -> Bool {
        guard segments.count == other.segments.count else { return segments.count > other.segments.count }
        return zip(segments, other.segments).first { $0 != $1 }?.1 == Self.wildcard
    }

    /// The segments of a target's path: decoded, without parameters, and without empty and "." ones.
    package static func segments(of target: String) -> [Segment] {
        target.utf8.prefix { $0 != UInt8(ascii: "?") }.percentDecoded.split(separator: UInt8(ascii: "/"))
            .map { $0.prefix { $0 != UInt8(ascii: ";") } }
            .filter { !$0.isEmpty && !$0.elementsEqual(".".utf8) }
    }
}

/// Settings that apply to the paths under one prefix.
package protocol PathScoped {
    var path: PathPrefix { get }
}

extension Array where Element: PathScoped {
    /// The one whose prefix is the longest above a target. `depth` segments at the target's start are skipped.
    package func longestMatch(for target: @autoclosure () -> String, below depth: Int = 0) -> Element? {
        if isEmpty { return nil }
        let segments = [PathPrefix.Segment](PathPrefix.segments(of: target()).dropFirst(depth))
        return filter { $0.path.covers(segments) }.min { $0.path.isMoreSpecific(than: $1.path) }
    }
}
