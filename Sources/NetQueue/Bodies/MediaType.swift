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
