/// An http or https URL whose path and query are kept exactly as written, which Foundation's `URL` does not do.
public struct RawURL: Hashable, Sendable, CustomStringConvertible {
    /// The server.
    public var origin: Origin
    /// The path and query, starting with a slash.
    public var target: String

    package init(origin: Origin, target: String) {
        self.origin = origin
        self.target = target
    }

    /// Reads an absolute URL and drops its fragment. Errors never quote the path or query, which may hold secrets.
    public init(_ text: String) throws { self = try text.withBytes { try RawURL(bytes: $0) } }

    private init(bytes text: UnsafeBufferPointer<UInt8>) throws {
        guard let scheme = Self.scheme(of: text), text.dropFirst(scheme.utf8.count).starts(with: "://".utf8)
        else { throw InputError("the URL must start with http:// or https://") }
        guard scheme == "http" || scheme == "https" else {
            throw InputError("the URL's scheme is \(scheme.quoted), but only http and https are supported")
        }
        let rest = text.dropFirst(scheme.utf8.count + 3).prefix { $0 != UInt8(ascii: "#") }
        let authority = rest.prefix { $0 != UInt8(ascii: "/") && $0 != UInt8(ascii: "?") }
        guard !authority.contains(UInt8(ascii: "@")) else {
            throw InputError("the URL holds a user name or password; send them in an Authorization header instead")
        }
        origin = try Origin(isSecure: scheme == "https", authority: UnsafeBufferPointer(rebasing: authority))
        let tail = String(decoding: UnsafeBufferPointer(rebasing: rest[authority.endIndex...]), as: UTF8.self)
        target = tail.utf8.first == UInt8(ascii: "/") ? tail : "/" + tail
        try Self.validate(target: target)
    }

    /// The whole URL, secrets included.
    public var description: String { origin.description + target }

    /// The target up to its question mark.
    package var path: String { String(decoding: target.utf8.prefix { $0 != UInt8(ascii: "?") }, as: UTF8.self) }

    /// The target after its question mark, if it has one.
    package var query: String? { target.cut(at: "?")?.after }

    package static func validate(target: String) throws(InputError) {
        guard target.utf8.first == UInt8(ascii: "/") else { throw InputError("the path must start with a slash") }
        guard target.allBytes({ $0 > 0x20 && $0 != 0x7F }) else {
            throw InputError("the URL has a space or a control character; percent-encode it, as in %20")
        }
    }

    /// Resolves a reference, such as a `Location` header, against this URL (RFC 3986, section 5.2).
    package func resolving(_ reference: String) throws -> RawURL {
        // Servers send unescaped spaces and UTF-8. Percent-encode them, as browsers do.
        let bare = reference.utf8.trimmed.prefix { $0 != UInt8(ascii: "#") }
        let reference = bare.percentEncoded { $0 > 0x20 && $0 < 0x7F }
        var url = self
        if reference.withBytes(Self.scheme) != nil {
            url = try RawURL(reference)
        } else if reference.hasPrefix("//") {
            url = try RawURL((origin.isSecure ? "https:" : "http:") + reference)
        } else if reference.hasPrefix("/") {
            url.target = reference
        } else if reference.hasPrefix("?") {
            url.target = path + reference
        } else if !reference.isEmpty {
            url.target = path.fields(separatedBy: "/").dropLast().map { $0 + "/" }.joined() + reference
        }
        url.target = Self.removingDotSegments(from: url.path) + (url.query.map { "?" + $0 } ?? "")
        return url
    }

    /// Whether this URL is `base` or lies beneath it, by whole path segments.
    ///
    /// A path with a ".." segment, in any spelling that a server might honour, lies beneath nothing but the root.
    package func isUnder(_ base: RawURL) -> Bool {
        guard origin == base.origin else { return false }
        let prefix = base.path.utf8.split(separator: UInt8(ascii: "/"))
        if prefix.isEmpty { return true }
        let path = path
        return path.utf8.split(separator: UInt8(ascii: "/")).starts(with: prefix) { $0.elementsEqual($1) }
            && !Self.hasParentSegment(path)
    }

    /// Whether a path has a ".." segment, also one that is percent-encoded or set off by backslashes.
    package static func hasParentSegment(_ path: String) -> Bool {
        path.utf8.percentDecoded.split { $0 == UInt8(ascii: "/") || $0 == UInt8(ascii: "\\") }
            .contains { $0.prefix { $0 != UInt8(ascii: ";") }.elementsEqual("..".utf8) }
    }

    private static func scheme(of text: UnsafeBufferPointer<UInt8>) -> String? {
        let name = text.prefix { $0.isAlphanumeric || "+-.".utf8.contains($0) }
        guard !name.isEmpty, text[name.endIndex...].first == UInt8(ascii: ":") else { return nil }
        return String(lowercasing: UnsafeBufferPointer(rebasing: name))
    }

    private static func removingDotSegments(from path: String) -> String {
        let segments = path.fields(separatedBy: "/").dropFirst()
        var kept: [String] = []
        for segment in segments where segment != "." {
            if segment == ".." { _ = kept.popLast() } else { kept.append(segment) }
        }
        if segments.last == "." || segments.last == ".." { kept.append("") }
        return "/" + kept.joined(separator: "/")
    }
}
