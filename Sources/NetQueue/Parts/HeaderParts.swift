extension Header: RequestPart {
    /// The header as a part. It replaces those of its name from further out, and may repeat within a block.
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
