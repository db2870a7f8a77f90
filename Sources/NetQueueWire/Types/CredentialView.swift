import FoundationEssentials

/// The body of `PUT /v1/credentials/NAME`.
package struct CredentialBody: Codable, Sendable {
    /// bearer, basic, header, oauth2, cookies, webhook_secret or aws_sigv4.
    package var kind: String
    package var origins: [String]
    /// The header's name, for the kind "header".
    package var header: String?
    /// What the command read from standard input, as text: a token, user:password, JSON or a cookies.txt.
    package var secret: String

    package init(kind: String, origins: [String], secret: String) {
        self.kind = kind
        self.origins = origins
        self.secret = secret
    }
}

/// A credential without its secret.
package struct CredentialView: Codable, Sendable {
    package var name: String
    package var kind: String
    package var origins: [String]
    @Nullable package var updatedAt: Date?
    /// Why it cannot be used, such as damage.
    @Nullable package var problem: String?

    package init(name: String, kind: String, origins: [String]) {
        self.name = name
        self.kind = kind
        self.origins = origins
    }
}

package struct CredentialList: Codable, Sendable {
    package var credentials: [CredentialView]

    package init(credentials: [CredentialView]) { self.credentials = credentials }
}

/// The cookies in a jar, without their values.
package struct CookieList: Codable, Sendable {
    package struct Cookie: Codable, Sendable {
        package var name: String
        package var domain: String
        package var path: String
        @Nullable package var expiresAt: Date?

        package init(name: String, domain: String, path: String) {
            self.name = name
            self.domain = domain
            self.path = path
        }
    }

    package var cookies: [Cookie]

    package init(cookies: [Cookie]) { self.cookies = cookies }
}
