import NetQueueCore

/// Where a job goes: a URL, or a path under a configured upstream, which is looked up at each attempt.
package struct JobTarget: Hashable, Sendable, CustomStringConvertible {
    package enum Base: Hashable, Sendable, CustomStringConvertible {
        case origin(Origin)
        case upstream(String)

        /// Reads a destination as people name one: an origin, or an upstream's name. A path is refused, since
        /// whoever writes one means fewer jobs than the destination has.
        package init(parsing text: String) throws {
            let name = text.hasSuffix(":") ? String(text.dropLast()) : text
            let target =
                try Upstream.isValid(name: name)
                ? JobTarget(base: .upstream(name), path: "/") : JobTarget(parsing: text)
            guard target.path == "/" else {
                throw InputError("a destination is a whole server, and has no path; write \(target.base)")
            }
            self = target.base
        }

        package var description: String {
            switch self {
            case .origin(let origin): origin.description
            case .upstream(let name): name + ":"
            }
        }
    }

    package var base: Base
    /// The path and query, starting with a slash.
    package var path: String

    package init(base: Base, path: String) {
        self.base = base
        self.path = path
    }

    package init(_ url: RawURL) { self.init(base: .origin(url.origin), path: url.target) }

    /// Reads `http(s)://host/path` or `NAME:/path`.
    package init(parsing text: String) throws {
        if text.utf8.drop(while: { $0 != UInt8(ascii: ":") }).starts(with: "://".utf8) {
            self.init(try RawURL(text))
        } else if let (name, rest) = text.cut(at: ":"), Upstream.isValid(name: name), rest.hasPrefix("/") {
            self.init(base: .upstream(name), path: rest.cut(at: "#")?.before ?? rest)
            try RawURL.validate(target: path)
            guard !RawURL.hasParentSegment(path.cut(at: "?")?.before ?? path) else {
                throw InputError("a path under the upstream \(name) may not have a \"..\" segment")
            }
        } else {
            // What precedes an @ may be a password, and what follows a slash may be a token.
            let start = text.prefix { $0 != "/" && $0 != "?" }.split(separator: "@").last ?? ""
            throw InputError(
                "the target \(String(start).quoted) must be an http:// or https:// URL, or UPSTREAM:/path")
        }
    }

    /// The target as it was written, secrets included.
    package var description: String { base.description + path }
}

/// A server, or one group's share of it. Each destination has its own state, concurrency and rate.
package struct Destination: Hashable, Sendable, CustomStringConvertible {
    package var origin: Origin
    package var group: String?

    package init(origin: Origin, group: String? = nil) {
        self.origin = origin
        self.group = group
    }

    package var description: String { group.map { "\(origin) (group \($0))" } ?? origin.description }
}

/// Whether a destination's jobs can be sent, and if not, why.
package enum DestinationState: String, Sendable, Codable, CaseIterable {
    // Worst first, which is the order of `netqueue status`.
    case untrusted, portal, offline, failing, throttled, paused, online

    /// Whether no request gets through to the server.
    package var isOutOfReach: Bool { self == .offline || self == .portal || self == .untrusted }
}
