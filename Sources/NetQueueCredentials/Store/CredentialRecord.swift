import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A credential as it is stored. It is one value, so that its secret, token and cookies change together.
struct CredentialRecord: Equatable, Sendable {
    struct Refusal: Equatable {
        var cause: String
        /// Milliseconds since 1970.
        var time: Int
    }

    /// Made when a name is first set, and kept until it is removed.
    var incarnation: String
    /// Made each time that the secret is set.
    var revision = Entropy.bytes(8).hex
    /// When that was, in milliseconds since 1970.
    var setAt: Int
    var origins: [Origin]
    var secret: Secret
    var token: AccessToken?
    /// How many tokens this revision has been granted. A server may grant the same one twice.
    var renewals = 0
    var refusal: Refusal?

    init(incarnation: String, origins: [Origin], secret: Secret, setAt: Int = 0) {
        self.setAt = setAt
        self.incarnation = incarnation
        self.origins = origins
        self.secret = secret
        if case .oauth2(let grant) = secret { token = grant.accessToken.map { AccessToken(value: $0) } }
    }

    func needsToken(at now: Date) -> Bool {
        guard let token else { return secret.isRenewable }
        return token.renewAt.map { $0 <= now.milliseconds } ?? false
    }

    mutating func apply(_ renewal: Renewal, at now: Date) {
        switch (renewal, secret) {
        case (.granted(let granted, let rotated), _):
            token = granted
            renewals &+= 1
            refusal = nil
            // Client credentials need no refresh token, and would outlast one (RFC 6749, section 4.4.3).
            guard case .oauth2(var grant) = secret, grant.refreshToken != nil, let rotated else { return }
            grant.refreshToken = rotated
            secret = .oauth2(grant)
        case (.refused(let cause), .oauth2):
            refusal = Refusal(cause: cause, time: now.milliseconds)
        case (.refused, _), (.unavailable, _):
            return
        }
    }
}

extension CredentialRecord {
    private static let newestFormat = 2

    var data: Data {
        var writer = RecordWriter(version: secret.format)
        writer.write(incarnation)
        writer.write(origins) { $0.write($1.description) }
        writer.write(secret)
        writer.write(revision)
        writer.write(setAt)
        writer.write(optional: token?.value)
        if let token { writer.write(optional: token.renewAt) }
        writer.write(renewals)
        writer.write(optional: refusal?.cause)
        if let refusal { writer.write(refusal.time) }
        return writer.checkedData
    }

    init(_ data: Data) throws {
        var reader = try RecordReader(checked: data, version: Self.newestFormat)
        try self.init(
            incarnation: reader.string(), origins: reader.list { try RawURL($0.string()).origin },
            secret: reader.secret())
        revision = try reader.string()
        setAt = try reader.int()
        token = try reader.optionalString().map { AccessToken(value: $0, renewAt: try reader.optionalInt()) }
        renewals = try reader.int()
        refusal = try reader.optionalString().map { Refusal(cause: $0, time: try reader.int()) }
    }
}
