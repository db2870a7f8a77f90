import FoundationEssentials
import NetQueueSystem

/// A fixed secret in a header. For one that is renewed, or signs requests, use ``Credential``.
///
/// It replaces any from further out, and is left behind by a ``BaseURL`` or a redirect to another origin.
public struct Auth: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    private init(_ header: Header?) {
        parts = .change { settings in
            settings.dropAuthHeaders()
            if settings.pipeline.route.auth != nil { settings.pipeline.route.use(nil, at: nil) }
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
    /// The credential as a part. It replaces any ``Auth`` or credential from further out.
    public var parts: Parts {
        Parts.change { settings in
            settings.dropAuthHeaders()
            settings.unboundCredential = self
        }
    }
}

extension CookieJar: RequestPart {
    /// The jar as a part.
    public var parts: Parts { Parts.change { $0.pipeline.route.cookies = self } }
}

extension Settings {
    /// Whom the cache takes a request for. It knows `Authorization` itself, but not a token in a custom header.
    func identity(sending headers: Headers) -> Identity? {
        if let identity = pipeline.route.identity { return identity }
        let tokens = authHeaders.compactMap { $0 == .authorization ? nil : headers[$0] }
        return tokens.isEmpty ? nil : Identity(name: "auth:\(Digest(of: Data(tokens.joined(separator: "\n").utf8)))")
    }

    /// Removes the secrets that came from further out.
    mutating func dropAuthHeaders() {
        for name in authHeaders + [.authorization] { headers.add(nil, named: name) }
    }
}
