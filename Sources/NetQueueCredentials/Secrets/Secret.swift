import FoundationEssentials
import NetQueueCore

/// The sorts of credential. The raw values are stored, and shown to operators.
package enum CredentialKind: String, Sendable, CaseIterable {
    case bearer, basic, header, cookies, oauth2
    case webhookSecret = "webhook_secret"
    /// The newest auth headers that a gateway saw from one caller.
    case learned
}

/// What a credential proves itself with.
package enum Secret: Equatable, Sendable {
    /// Headers that go out as they are.
    case headers(Headers, kind: CredentialKind)
    case cookies(Cookies)
    case oauth2(OAuth2)
    case webhook(key: Data)
    /// A bearer token that an app's closure renews.
    case appToken

    package var kind: CredentialKind {
        switch self {
        case .headers(_, let kind): kind
        case .cookies: .cookies
        case .oauth2: .oauth2
        case .webhook: .webhookSecret
        case .appToken: .bearer
        }
    }

    /// Whether requests carry a token that can be renewed.
    var isRenewable: Bool {
        switch self {
        case .oauth2, .appToken: true
        case .headers, .cookies, .webhook: false
        }
    }

    static func bearer(_ token: String) -> Secret { .headers([.authorization: "Bearer " + token], kind: .bearer) }

    static func basic(_ userAndPassword: String) -> Secret {
        .headers([.authorization: userAndPassword.asBasicAuthorization], kind: .basic)
    }
}

extension Secret {
    /// Reads a secret as an operator gives it: the contents of a file, however it was saved. Errors never quote it.
    package init(_ kind: CredentialKind, header: String? = nil, from file: Data) throws(InputError) {
        switch kind {
        case .bearer:
            let token = try Self.line(in: file).trimmed
            // The scheme is often copied along with the token.
            self = .bearer(token.cut(at: " ").flatMap { $0.equalsIgnoringCase("Bearer") ? $1.trimmed : nil } ?? token)
        case .basic:
            let pair = try Self.line(in: file)
            guard pair.cut(at: ":") != nil else { throw InputError("a basic credential must be USER:PASSWORD") }
            self = .basic(pair)
        case .header:
            guard let header else { throw InputError("a header credential needs the header's name") }
            let line = Header(Header.Name(header), try Self.line(in: file).trimmed)
            try line.validate()
            guard !(Header.Name.hopByHop + [.host, .contentLength]).contains(line.name) else {
                throw InputError("the header \(header) belongs to the connection, and cannot carry a secret")
            }
            self = .headers(Headers([line]), kind: .header)
        case .cookies:
            self = .cookies(try Cookies(netscapeFile: file))
        case .oauth2:
            self = .oauth2(try OAuth2(json: TextDecoder.text(of: file)))
        case .webhookSecret:
            self = .webhook(key: try WebhookSignature.key(from: Self.line(in: file)))
        case .learned:
            throw InputError("a learned credential can only come from a gateway")
        }
    }

    /// The one line in a file, without its ending. Its spaces stay, since a password may have them.
    private static func line(in file: Data) throws(InputError) -> String {
        let lines = try TextDecoder.text(of: file).utf8.split { $0 == 10 || $0 == 13 }.filter { !$0.trimmed.isEmpty }
        guard let line = lines.first else { throw InputError("the secret is empty") }
        guard lines.count == 1 else { throw InputError("the secret must be one line, but it has \(lines.count)") }
        guard !line.contains(where: { $0 < 0x20 && $0 != 9 }) else {
            throw InputError("the secret has a control character")
        }
        guard line.count <= Limits.headers else {
            throw InputError("the secret is over the limit of \(Limits.headers.asByteSize)")
        }
        return String(decoding: line, as: UTF8.self)
    }
}
