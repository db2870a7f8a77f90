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

/// The type of a body, such as `application/json`.
public struct MediaType: RawRepresentable, Hashable, Sendable, ExpressibleByStringLiteral {
    /// The type as it stands in a header.
    public let rawValue: String

    /// Makes a type that has no constant here.
    public init(rawValue: String) { self.rawValue = rawValue }
    /// Makes a type from a literal.
    public init(stringLiteral text: String) { rawValue = text }

    /// `application/json`.
    public static let json: Self = "application/json"
    /// `application/x-www-form-urlencoded`.
    public static let form: Self = "application/x-www-form-urlencoded"
    /// `application/octet-stream`.
    public static let binary: Self = "application/octet-stream"
    /// `application/xml`.
    public static let xml: Self = "application/xml"
    /// `application/pdf`.
    public static let pdf: Self = "application/pdf"
    /// `text/plain`, in UTF-8.
    public static let text: Self = "text/plain; charset=utf-8"
    /// `text/html`, in UTF-8.
    public static let html: Self = "text/html; charset=utf-8"
    /// `text/csv`, in UTF-8.
    public static let csv: Self = "text/csv; charset=utf-8"
    /// `image/jpeg`.
    public static let jpeg: Self = "image/jpeg"
    /// `image/png`.
    public static let png: Self = "image/png"
}
