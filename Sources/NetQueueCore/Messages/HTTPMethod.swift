/// A request's method. Any token is allowed, and case matters (RFC 9110, section 9.1).
public struct HTTPMethod: RawRepresentable, Hashable, Sendable, Codable, CustomStringConvertible {
    /// The method as it goes on the wire.
    public let rawValue: String

    /// Makes a method that has no constant here, such as `PROPFIND`.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `GET`.
    public static let get = Self(rawValue: "GET")
    /// `HEAD`.
    public static let head = Self(rawValue: "HEAD")
    /// `POST`.
    public static let post = Self(rawValue: "POST")
    /// `PUT`.
    public static let put = Self(rawValue: "PUT")
    /// `PATCH`.
    public static let patch = Self(rawValue: "PATCH")
    /// `DELETE`.
    public static let delete = Self(rawValue: "DELETE")
    /// `OPTIONS`.
    public static let options = Self(rawValue: "OPTIONS")

    /// The method as it goes on the wire.
    public var description: String { rawValue }

    /// Whether the method only reads (RFC 9110, section 9.2.1).
    package var isSafe: Bool { self == .get || self == .head || self == .options || rawValue == "TRACE" }

    /// Whether sending it twice has the effect of sending it once (RFC 9110, section 9.2.2).
    package var isIdempotent: Bool { isSafe || self == .put || self == .delete }
}
