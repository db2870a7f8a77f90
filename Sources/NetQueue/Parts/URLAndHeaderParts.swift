import FoundationEssentials

/// The server and the path that requests' paths are relative to.
///
/// If it is on another origin than the client's, the client's headers are sent, but not its ``Auth`` or ``Credential``.
public struct BaseURL: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Sets the base, such as `https://shop.example/api`.
    public init(_ url: String) {
        parts = .change { settings in
            let base = try RawURL(url.trimmed)
            if let old = settings.base?.origin, !old.covers(base.origin) { settings.dropAuthHeaders() }
            settings.base = base
        }
    }

    /// Sets the base from a `URL`.
    public init(_ url: URL) { self.init(url.absoluteString) }
}

/// A path segment between the base URL and each request's path.
public struct APIVersion: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Sets the version, such as "v2". Nil means none.
    public init(_ version: String?) { parts = .change { $0.version = version } }
}

/// One item of the query. Items keep their order, and a name may repeat within a block.
public struct Query: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Adds an item, escaping its name and value. Nil leaves it out, even if the client has one of that name.
    public init(_ name: String, _ value: (any LosslessStringConvertible)?) {
        let text = value?.description
        parts = .change { $0.query.add(text, named: name) }
    }

    /// Adds a value such as a `UUID`, a `Date` or a ``Placeholder``, as the ``Coding`` so far would write it in JSON.
    /// An array repeats the name.
    @_disfavoredOverload
    public init(_ name: String, _ value: (any Encodable & Sendable)?) {
        parts = .change { settings in
            settings.query.add(nil, named: name)
            guard let value else { return }
            for (name, text) in try JSON(parsing: settings.coding.json.encode(value)).fields(named: name) {
                settings.query.add(text, named: name)
            }
        }
    }
}

extension Header: RequestPart {
    /// The header as a part. It replaces those of its name from an outer block, and may repeat within a block.
    public var parts: Parts { Parts.change { $0.headers.add(self, named: name) } }

    /// An `Accept` header.
    public static func accept(_ types: MediaType...) -> Header {
        Header(.accept, types.map(\.rawValue).joined(separator: ", "))
    }

    /// A `Content-Type` header, which wins over the type of a body in the same block.
    public static func contentType(_ type: MediaType) -> Header { Header(.contentType, type.rawValue) }
}

extension Parts {
    /// `Accept` and `Content-Type` for a service that speaks JSON. A body that knows its own type keeps it.
    public static let json = Parts {
        Header.accept(.json)
        Header.contentType(.json)
    }
}
