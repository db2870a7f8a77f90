import NetQueueCore

/// The cache directives of a request or a response (RFC 9111, section 5.2; RFC 5861; RFC 8246). Times are in seconds.
struct Directives: Equatable {
    private static let takingSeconds = ["max-age", "s-maxage", "stale-while-revalidate", "stale-if-error"]

    var maxAge: Int?
    var sharedMaxAge: Int?
    var maxStale: Int?
    var minFresh: Int?
    var staleWhileRevalidate: Int?
    var staleIfError: Int?
    var noCache = false
    var noStore = false
    var isPrivate = false
    var isPublic = false
    var isImmutable = false
    var mustRevalidate = false
    var proxyRevalidate = false
    var mustUnderstand = false
    var onlyIfCached = false
    /// The headers that a qualified `no-cache` names.
    var uncachedFields: [Header.Name] = []
    /// The headers that a qualified `private` names.
    var privateFields: [Header.Name] = []
    /// Whether these came from `CDN-Cache-Control`, which also overrides `Expires` (RFC 9213, section 2.2).
    var areTargeted = false

    init() {}

    init(cacheControl: String) {
        for member in cacheControl.listMembers {
            let pair = member.cut(at: "=")
            add((pair?.before ?? member).lowercased(), argument: pair?.after.unquoted)
        }
    }

    init(request headers: Headers) {
        if let value = headers[.cacheControl] {
            self.init(cacheControl: value)
        } else {
            self.init()
            noCache = headers.members(of: .pragma).contains { $0.equalsIgnoringCase("no-cache") }
        }
    }

    init(response headers: Headers, isShared: Bool) {
        let targeted = isShared ? headers[.cdnCacheControl].flatMap(Self.init(targeted:)) : nil
        self = targeted ?? Self(cacheControl: headers[.cacheControl] ?? "")
    }

    /// Parses `CDN-Cache-Control`, which is a structured dictionary (RFC 9213, section 2.1; RFC 8941, section 3.2).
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
            if Self.takingSeconds.contains(name), Int(digits: item.utf8) == nil { return nil }
            add(name, argument: item == "?1" ? nil : item.unquoted)
        }
    }

    /// Parses the text after a dictionary key and returns its value without parameters. A bare key means true.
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

    /// The first of two values wins, and a lifetime that is not a number means stale (RFC 9111, section 4.2.1).
    private mutating func add(_ name: String, argument: String?) {
        let seconds = argument.flatMap { Int(deltaSeconds: $0.utf8) }
        switch name {
        case "max-age": maxAge = maxAge ?? seconds ?? 0
        case "s-maxage": sharedMaxAge = sharedMaxAge ?? seconds ?? 0
        case "max-stale": maxStale = maxStale ?? (argument == nil ? .max : seconds)
        case "min-fresh": minFresh = minFresh ?? seconds
        case "stale-while-revalidate": staleWhileRevalidate = staleWhileRevalidate ?? seconds
        case "stale-if-error": staleIfError = staleIfError ?? seconds
        case "no-cache":
            uncachedFields += Self.fields(in: argument)
            noCache = noCache || Self.fields(in: argument).isEmpty
        case "private":
            privateFields += Self.fields(in: argument)
            isPrivate = isPrivate || Self.fields(in: argument).isEmpty
        case "no-store": noStore = true
        case "public": isPublic = true
        case "immutable": isImmutable = true
        case "must-revalidate": mustRevalidate = true
        case "proxy-revalidate": proxyRevalidate = true
        case "must-understand": mustUnderstand = true
        case "only-if-cached": onlyIfCached = true
        default: break
        }
    }

    private static func fields(in argument: String?) -> [Header.Name] {
        argument?.listMembers.map { Header.Name($0) } ?? []
    }
}
