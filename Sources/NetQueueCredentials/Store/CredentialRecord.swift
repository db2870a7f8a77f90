import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A credential as it is stored. It is one value, so that its secret, token and cookies change together.
struct CredentialRecord: Equatable, Sendable {
    private static let newestFormat = 2

    struct Refusal: Equatable {
        var cause: String
        /// Milliseconds since 1970.
        var time: Int
    }

    /// An id that lasts from when a name is first set until it is removed. Jobs record it, so that they never use a
    /// later credential of the same name.
    var incarnation: String
    /// An id that changes each time the secret is set.
    var revision = SecureRandom.bytes(8).hex
    /// When the secret was set, in milliseconds since 1970.
    var setAt: Int
    var origins: [Origin]
    var secret: Secret
    var token: AccessToken?
    /// How many tokens this revision has been granted. A server may grant the same one twice.
    var refreshCount = 0
    var refusal: Refusal?
    var binding: CallerBinding?

    init(incarnation: String, origins: [Origin], secret: Secret, setAt: Int = 0) {
        self.setAt = setAt
        self.incarnation = incarnation
        self.origins = origins
        self.secret = secret
        if case .oauth2(let grant) = secret { token = grant.accessToken.map { AccessToken(value: $0) } }
    }

    func needsToken(at now: Date) -> Bool {
        guard let token else { return secret.isRefreshable }
        return token.refreshAt.map { $0 <= now.milliseconds } ?? false
    }

    mutating func apply(_ result: RefreshResult, at now: Date) {
        switch result {
        case .granted(let granted, let rotated):
            token = granted
            refreshCount &+= 1
            refusal = nil
            // Client credentials need no refresh token, and would outlast one (RFC 6749, section 4.4.3).
            guard case .oauth2(var grant) = secret, grant.refreshToken != nil, let rotated else { return }
            grant.refreshToken = rotated
            secret = .oauth2(grant)
        case .refused(let cause):
            if case .oauth2 = secret { refusal = Refusal(cause: cause, time: now.milliseconds) }
        case .unavailable:
            return
        }
    }

    private var format: Int { binding == nil ? secret.format : 2 }

    var data: Data {
        var writer = RecordWriter(version: format)
        writer.write(incarnation)
        writer.write(origins) { $0.write($1.description) }
        writer.write(secret)
        writer.write(revision)
        writer.write(setAt)
        writer.write(optional: token?.value)
        if let token { writer.write(optional: token.refreshAt) }
        writer.write(refreshCount)
        writer.write(optional: refusal?.cause)
        if let refusal { writer.write(refusal.time) }
        binding?.write(to: &writer)
        return writer.checkedData
    }

    init(_ data: Data) throws {
        var reader = try RecordReader(checked: data, version: Self.newestFormat)
        try self.init(
            incarnation: reader.string(), origins: reader.list { try RawURL($0.string()).origin },
            secret: reader.secret())
        revision = try reader.string()
        setAt = try reader.int()
        token = try reader.optionalString().map { AccessToken(value: $0, refreshAt: try reader.optionalInt()) }
        refreshCount = try reader.int()
        refusal = try reader.optionalString().map { Refusal(cause: $0, time: try reader.int()) }
        if reader.version >= 2, !reader.isAtEnd { binding = try CallerBinding(from: &reader) }
    }
}

extension Secret {
    /// The oldest format of a credential's record that can hold this secret, so that older releases read all they can.
    /// Format 2 added the tags 6 to 8.
    var format: Int {
        switch self {
        case .oauth2(let grant) where !grant.params.isEmpty: 2
        case .webhook(let keys) where keys.count != 1: 2
        case .aws: 2
        default: 1
        }
    }
}

extension RecordWriter {
    mutating func write(_ secret: Secret) {
        switch secret {
        case .headers(let headers, let kind):
            write(1)
            write(headers)
            write(kind.rawValue)
        case .cookies(let list):
            write(2)
            write(list.cookies) { $0.write($1) }
        case .oauth2(let grant):
            write(grant.params.isEmpty ? 3 : 6)
            write(grant.tokenURL.description)
            for text in [grant.clientID, grant.clientSecret, grant.refreshToken, grant.scope, grant.audience] {
                write(optional: text)
            }
            write(grant.sendsSecretInBody)
            guard !grant.params.isEmpty else { return }
            write(grant.sortedParams) { writer, field in
                writer.write(field.name)
                writer.write(field.value)
            }
        case .webhook(let keys) where keys.count == 1:
            write(4)
            write(keys[0])
        case .webhook(let keys):
            write(7)
            write(keys) { $0.write($1) }
        case .aws(let key):
            write(8)
            for text in [key.accessKeyID, key.secretAccessKey, key.region, key.service] { write(text) }
            write(optional: key.sessionToken)
        case .appToken:
            write(5)
        }
    }
}

extension RecordReader {
    mutating func secret() throws -> Secret {
        let tag = try int()
        switch tag {
        case 1:
            let headers = try headers()
            guard let kind = CredentialKind(rawValue: try string()) else { throw RecordError.unknownValue }
            return .headers(headers, kind: kind)
        case 2:
            return .cookies(Cookies(try list { try $0.cookie() }))
        case 3, 6:
            var grant = try OAuth2(
                tokenURL: string(), clientID: optionalString(), clientSecret: optionalString(),
                refreshToken: optionalString(), scope: optionalString())
            grant.audience = try optionalString()
            grant.sendsSecretInBody = try bool()
            if tag == 6 {
                grant.params = Dictionary(try list { (try $0.string(), try $0.string()) }) { first, _ in first }
            }
            return .oauth2(grant)
        case 4:
            return .webhook(keys: [try data()])
        case 7:
            return .webhook(keys: try list { try $0.data() })
        case 8:
            return .aws(
                try AWSKey(
                    accessKeyID: string(), secretAccessKey: string(), region: string(), service: string(),
                    sessionToken: optionalString()))
        case 5:
            return .appToken
        default:
            throw RecordError.unknownValue
        }
    }
}
