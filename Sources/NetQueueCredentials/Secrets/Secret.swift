import FoundationEssentials
import NetQueueCore

/// The kinds of credential. The raw values are stored, and shown to operators.
package enum CredentialKind: String, Sendable, CaseIterable {
    case bearer, basic, header, cookies, oauth2
    case webhookSecret = "webhook_secret"
    case awsSigV4 = "aws_sigv4"
    /// The newest auth headers that a gateway saw from one caller.
    case learned
}

/// The secret part of a credential, which ``Authenticator`` or ``CookieStep`` adds to requests.
package enum Secret: Equatable, Sendable {
    /// Headers that go out as they are.
    case headers(Headers, kind: CredentialKind)
    case cookies(Cookies)
    case oauth2(OAuth2)
    /// Signing keys. There are several while a secret is being rotated.
    case webhook(keys: [Data])
    case aws(AWSKey)
    /// A bearer token that an app's closure refreshes.
    case appToken

    package var kind: CredentialKind {
        switch self {
        case .headers(_, let kind): kind
        case .cookies: .cookies
        case .oauth2: .oauth2
        case .webhook: .webhookSecret
        case .aws: .awsSigV4
        case .appToken: .bearer
        }
    }

    /// Whether requests carry a token that can be refreshed.
    var isRefreshable: Bool {
        switch self {
        case .oauth2, .appToken: true
        case .headers, .cookies, .webhook, .aws: false
        }
    }

    static func bearer(_ token: String) -> Secret { .headers([.authorization: "Bearer " + token], kind: .bearer) }

    static func basic(_ userAndPassword: String) -> Secret {
        .headers([.authorization: userAndPassword.asBasicAuthorization], kind: .basic)
    }

    /// Parses a secret from a file's contents, in any supported encoding and line ending. Errors never quote it.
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
            self = .webhook(keys: try WebhookSignature.keys(in: Self.lines(in: file)))
        case .awsSigV4:
            self = .aws(try AWSKey(json: TextDecoder.text(of: file)))
        case .learned:
            throw InputError("a learned credential can only come from a gateway")
        }
    }

    /// The members of a secret that is written in JSON. The parser's own message is left out, as it may quote the text.
    static func jsonObject(in text: String, called title: String) throws(InputError) -> [String: JSON] {
        let json: JSON
        do {
            json = try JSON(parsing: text)
        } catch {
            throw InputError("\(title) must be a JSON object; the JSON breaks at byte \(error.offset)")
        }
        guard let object = json.object else { throw InputError("\(title) must be a JSON object") }
        return object
    }

    private static func line(in file: Data) throws(InputError) -> String {
        let lines = try lines(in: file)
        guard lines.count == 1 else { throw InputError("the secret must be one line, but it has \(lines.count)") }
        return lines[0]
    }

    /// The lines of a file that are not blank, without their endings. Spaces stay, since a password may have them.
    static func lines(in file: Data) throws(InputError) -> [String] {
        let lines = try TextDecoder.text(of: file).utf8.split { $0 == 10 || $0 == 13 }.filter { !$0.trimmed.isEmpty }
        guard !lines.isEmpty else { throw InputError("the secret is empty") }
        guard !lines.joined().contains(where: { $0 < 0x20 && $0 != 9 }) else {
            throw InputError("the secret has a control character")
        }
        guard lines.allSatisfy({ $0.count <= Limits.headers }) else {
            throw InputError("the secret is over the limit of \(Limits.headers.asByteSize)")
        }
        return lines.map { String(decoding: $0, as: UTF8.self) }
    }
}
