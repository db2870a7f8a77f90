/// A fixed secret in a header. For one that is renewed, or signs requests, use ``Credential``.
///
/// It replaces any that is inherited, and is dropped when a ``BaseURL`` or a redirect leads to another origin.
public struct Auth: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    private init(_ header: Header?) {
        parts = .change { settings in
            settings.dropAuthHeaders()
            if settings.pipeline.steps.auth != nil { settings.pipeline.steps.use(nil, at: nil) }
            guard let header else { return }
            settings.headers.add(header, named: header.name)
            settings.authHeaders.append(header.name)
        }
    }

    /// No secret, even if the client has one, as for a login.
    public static let none = Auth(nil)

    /// `Authorization: Bearer`.
    public static func bearer(_ token: String) -> Auth { header(.authorization, "Bearer " + token) }

    /// `Authorization: Basic` (RFC 7617).
    public static func basic(user: String, password: String) -> Auth {
        header(.authorization, "\(user):\(password)".asBasicAuthorization)
    }

    /// A header of any name, such as an API key.
    public static func header(_ name: Header.Name, _ value: String) -> Auth { Auth(Header(name, value)) }
}

extension Credential: RequestPart {
    /// The credential as a part. It replaces any ``Auth`` or credential from an outer block.
    public var parts: Parts {
        Parts.change { settings in
            settings.dropAuthHeaders()
            settings.unboundCredential = self
        }
    }
}

extension CookieJar: RequestPart {
    /// The jar as a part.
    public var parts: Parts { Parts.change { $0.pipeline.steps.cookies = self } }
}
