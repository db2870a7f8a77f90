/// The server and the path that requests' paths are relative to.
///
/// The client's headers go along to another origin, but its ``Auth`` and ``Credential`` do not.
public struct BaseURL: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Sets the base, such as `https://shop.example/api`.
    public init(_ url: String) {
        parts = .change { settings in
            let base = try RawURL(url.trimmed)
            if let old = settings.base?.origin, !old.covers(base.origin) {
                settings.dropAuthHeaders()
            }
            settings.base = base
        }
    }
}

/// A path segment between the base URL and each request's path.
public struct APIVersion: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Sets the version, such as "v2". Nil means none.
    public init(_ version: String?) { parts = .change { $0.version = version } }
}

/// One item of the query. Items keep their order, and a name may repeat within a block.
public struct Query: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Adds an item, escaping its name and value. Nil leaves it out, even if the client has one of that name.
    public init(_ name: String, _ value: (any LosslessStringConvertible)?) {
        let text = value?.description
        parts = .change { $0.query.add(text, named: name) }
    }
}
