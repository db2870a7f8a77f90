/// A request's path, written as a string literal. Each interpolated value is escaped as one path segment.
///
///     "files/\(name)"         // "a/b?c" becomes files/a%2Fb%3Fc
///     "files/\(raw: subpath)" // taken as it is
///
/// It may also be a whole URL on the client's server, such as a link to the next page.
public struct RequestPath: Hashable, Sendable, ExpressibleByStringInterpolation, CustomStringConvertible {
    /// The path, escaped.
    public private(set) var description = ""
    /// Which segments hold an interpolated value, counted by the slashes before them.
    private var interpolatedSegments: [Int] = []

    /// Takes a path or URL as it is, escaping only what no URL can hold.
    public init(raw text: String) { append(raw: text) }
    /// Makes a path from a literal.
    public init(stringLiteral text: String) { append(raw: text) }
    /// Makes a path from a literal with values in it.
    public init(stringInterpolation: StringInterpolation) { self = stringInterpolation.path }

    /// Collects the pieces of a literal.
    public struct StringInterpolation: StringInterpolationProtocol {
        fileprivate var path = RequestPath(raw: "")

        /// Starts an empty path.
        public init(literalCapacity: Int, interpolationCount: Int) {}
        /// Adds the text between values.
        public mutating func appendLiteral(_ text: String) { path.append(raw: text) }
        /// Adds text that may hold slashes or a query.
        public mutating func appendInterpolation(raw text: String) { path.append(raw: text) }

        /// Adds a value, escaped.
        public mutating func appendInterpolation(_ value: some CustomStringConvertible) {
            if !path.description.utf8.contains(UInt8(ascii: "?")) {
                path.interpolatedSegments.append(path.description.utf8.count { $0 == UInt8(ascii: "/") })
            }
            path.description += value.description.utf8.percentEncoded()
        }
    }

    private mutating func append(raw text: String) {
        let fits: (UInt8) -> Bool = { $0 > 0x20 && $0 < 0x7F }
        description += text.utf8.allSatisfy(fits) ? text : text.utf8.percentEncoded(keeping: fits)
    }

    /// The URL that this path leads to, with `query` after whatever query the base and the path have.
    func url(under base: RawURL?, version: String?, query: String) throws -> RawURL {
        let text = description.cut(at: "#")?.before ?? description
        let (path, ownQuery) = text.cut(at: "?") ?? (text, "")
        try checkValues(in: path)
        var url: RawURL
        var queries = [ownQuery, query]
        if path.cut(at: "/").map({ $0.before.hasSuffix(":") && $0.after.hasPrefix("/") }) == true {
            url = try RawURL(path)
            // An absolute URL often comes from a response, and must not take the client's secrets to another origin.
            if let base, !base.origin.covers(url.origin) {
                throw InputError("the URL is on \(url.origin), not \(base.origin); add a BaseURL part to go there")
            }
            // A link usually repeats the query of its request, so items that it already has are not added again.
            let names = Set(ownQuery.fields(separatedBy: "&").map(Self.name))
            queries[1] = query.fields(separatedBy: "&").filter { !names.contains(Self.name($0)) }.joined(separator: "&")
        } else {
            guard let base else { throw InputError("the client has no base URL, so the request needs a whole URL") }
            url = RawURL(origin: base.origin, target: [version ?? "", path].reduce(base.path, Self.join))
            queries.insert(base.query ?? "", at: 0)
        }
        queries.removeAll(where: \.isEmpty)
        if !queries.isEmpty { url.target += "?" + queries.joined(separator: "&") }
        return url
    }

    /// Refuses "", "." and "..", which cannot be escaped: "todos/\(id)" would name the whole list, or its parent.
    private func checkValues(in path: String) throws(InputError) {
        guard !interpolatedSegments.isEmpty else { return }
        for (index, segment) in path.fields(separatedBy: "/").enumerated()
        where interpolatedSegments.contains(index) && ["", ".", ".."].contains(segment) {
            throw InputError("a value in the path is \(segment.quoted), which cannot be a path segment")
        }
    }

    private static func name(_ item: String) -> String { item.cut(at: "=")?.before ?? item }

    private static func join(_ start: String, _ rest: String) -> String {
        if rest.isEmpty { return start }
        let slash = UInt8(ascii: "/")
        return (start.utf8.last == slash ? start : start + "/")
            + (rest.utf8.first == slash ? String(decoding: rest.utf8.dropFirst(), as: UTF8.self) : rest)
    }
}
